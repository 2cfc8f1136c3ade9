#pragma once

#include <functional>
#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "ops/formats/tensorflow/messages.h"

namespace dodiff::tensorflow {

/// One result of a step.
struct Edge {
  bool operator==(const Edge&) const = default;

  size_t step = 0;
  size_t output = 0;
};
using Edges = std::vector<Edge>;

/// How the nodes of a graph or function are connected. Its steps are its parameters and then its nodes.
class Body {
 public:
  // These throw if a name is undefined or taken twice, or there is a cycle.
  /// Its results are the placeholders, and the nodes that nothing reads or waits for.
  explicit Body(const wire::Graph& graph);
  explicit Body(const wire::Function& function);

  size_t size() const { return steps_.size(); }
  size_t parameterCount() const { return parameterCount_; }
  const Edges& results() const { return results_; }
  /// An empty message for a parameter.
  const wire::Node& node(size_t step) const { return *steps_[step].node; }
  const Edges& inputs(size_t step) const { return steps_[step].inputs; }
  /// Whether that input is only there to be printed by an Assert. The step does not need it.
  bool isMessage(size_t step, size_t input) const;
  /// The steps that its control inputs name. Throws if one is undefined.
  std::vector<size_t> awaitedBy(size_t step) const;
  /// How many of its results it takes to reach the last one that is read.
  size_t resultsRead(size_t step) const { return steps_[step].resultsRead; }

  /// Where the value comes from, before any Identity nodes.
  Edge sourceOf(const Edge& edge) const { return steps_[edge.step].passesOn.value_or(edge); }
  /// The step that is the source of that input.
  size_t producer(size_t step, size_t input) const { return sourceOf(inputs(step).at(input)).step; }

  /// In an order in which they can run. The walk leaves out what lies behind steps for which `isGiven` holds.
  std::vector<size_t> neededFor(const Edges& edges, const std::function<bool(size_t)>& isGiven = {}) const;
  /// The same order, with the steps that those only wait for, and all that comes before these.
  std::vector<size_t> upstreamOf(const Edges& edges) const;

 private:
  struct Step {
    const wire::Node* node;
    Edges inputs;
    size_t resultsRead = 0;
    std::optional<Edge> passesOn;
  };

  void declare(const std::string& name, const wire::Node& node);
  size_t stepNamed(std::string_view name) const;
  Edge read(std::string_view input);
  void connect();
  std::vector<size_t> producersFor(size_t step) const;
  std::vector<size_t> inOrder(const Edges& edges, const std::function<std::vector<size_t>(size_t)>& stepsBefore) const;

  std::vector<Step> steps_;
  std::unordered_map<std::string_view, size_t> numbers_;
  size_t parameterCount_ = 0;
  Edges results_;
};

/// The functions of a file.
class Library {
 public:
  explicit Library(const wire::Library& library);

  bool has(std::string_view name) const { return messages_.contains(name); }
  /// Throws if there is no such function, or it is malformed.
  const Body& at(std::string_view name);

  /// Whether it is an Assert or a CheckNumerics, or runs a function that holds one at any depth.
  bool isCheck(const wire::Node& node) const;
  /// A function runs all of these, whether or not its results need them.
  Edges checksIn(const Body& function) const;
  /// The names of the functions that the node runs.
  std::vector<std::string_view> functionsOf(const wire::Node& node) const;

 private:
  std::unordered_map<std::string_view, const wire::Function*> messages_;
  std::set<std::string_view> functionsWithChecks_;
  std::map<std::string, Body> bodies_;
};

}  // namespace dodiff::tensorflow
