#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "ops/formats/common/dataflow/dataflow.h"
#include "ops/formats/tensorflow/messages.h"

namespace dodiff::tensorflow {

class Library;

/// How the nodes of a graph or function are connected. They are numbered after its parameters.
class Body {
 public:
  // These throw if a name is undefined or taken twice, there is a cycle, or the frames are not well nested.
  /// Its results are the placeholders, and the nodes outside of frames that nothing reads or waits for.
  Body(const wire::Graph& graph, const Library& library);
  Body(const wire::Function& function, const Library& library);

  /// A step for each node, under the same number, and then the branches and loops that its frames have become.
  const dataflow::Dataflow& steps() const { return *steps_; }

  size_t size() const { return nodes_.size(); }
  /// An empty message for a parameter.
  const wire::Node& node(size_t number) const { return *nodes_[number].message; }
  /// As the file has them.
  const dataflow::Edges& inputs(size_t number) const { return nodes_[number].inputs; }
  /// Whether that input is only there to be printed by an Assert. The node's step does not have it.
  bool isMessage(size_t number, size_t input) const;
  /// The texts that the file holds among the data of an Assert.
  std::string messageOfAssert(size_t number) const;
  /// How many of its results it takes to reach the last one that is read.
  size_t resultsRead(size_t number) const { return nodes_[number].resultsRead; }
  /// The node that is the source of that input, before any Identity, Switch or Enter.
  size_t producer(size_t number, size_t input) const { return sources_.of(inputs(number).at(input)).step; }

 private:
  struct Entry {
    const wire::Node* message;
    dataflow::Edges inputs;
    dataflow::StepIds awaited;
    size_t resultsRead = 0;
  };

  void declare(const std::string& name, const wire::Node& node);
  size_t nodeNamed(std::string_view name) const;
  dataflow::Edge read(std::string_view input);
  /// Returns the steps, without frames.
  dataflow::Steps connect(const Library& library);
  std::vector<bool> awaitedNodes() const;

  std::vector<Entry> nodes_;
  std::unordered_map<std::string_view, size_t> numbers_;
  dataflow::Sources sources_;
  std::unique_ptr<const dataflow::Dataflow> steps_;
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
  /// The names of the functions that the node runs.
  std::vector<std::string_view> functionsOf(const wire::Node& node) const;

 private:
  std::unordered_map<std::string_view, const wire::Function*> messages_;
  std::set<std::string_view> functionsWithChecks_;
  std::map<std::string, Body> bodies_;
};

}  // namespace dodiff::tensorflow
