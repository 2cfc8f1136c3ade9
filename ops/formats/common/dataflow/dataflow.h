#pragma once

// The graphs of TensorFlow, which SameDiff took over: nodes that read each other's results, and wait for each other.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dodiff::dataflow {

/// One result of a step.
struct Edge {
  auto operator<=>(const Edge&) const = default;

  size_t step = 0;
  size_t output = 0;
};
using Edges = std::vector<Edge>;
using StepIds = std::vector<size_t>;

/// What has to be known of a step in any format.
enum class Kind : uint8_t {
  // The format translates these.
  other,
  constant,
  identity,
  add,
  less,
  logicalAnd,
  /// A TensorArray. Its first result is its handle.
  newArray,
  /// The inputs begin with a list and an index, and then the item to write.
  readItem,
  writeItem,

  // The primitives of frames, which `functionalize` replaces.
  switchOn,
  merge,
  enter,
  exit,
  nextIteration,

  parameter,
  /// Passes on its input, which gets no name from it.
  forward,
  /// Passes on a result of a branch or loop, under the name of the Merge or Exit that it was.
  result,
  /// Its first input picks one of its parts, which takes the other inputs.
  branch,
  /// Its parts are a condition and a body, which both take all of its inputs.
  loop,
  /// It has moved into the parts of a branch or loop.
  enclosed,
};

class Dataflow;

struct Step {
  Kind kind = Kind::other;
  /// The format's own number for it.
  size_t node = 0;
  std::string_view op;
  std::string_view name;
  Edges inputs;
  /// Its control inputs.
  StepIds awaited;
  /// Whether it is there to stop a run (see checks.h).
  bool isCheck = false;
  /// Whether a write past the end of its list makes that longer.
  bool grows = false;
  /// What an Enter enters.
  std::string_view frame;
  std::vector<std::shared_ptr<const Dataflow>> parts;
};
using Steps = std::vector<Step>;

/// Such as `Conv2D "stem/conv"`, to begin a message.
std::string describe(const Step& step);
StepIds producersOf(const Edges& edges);

/// Where values come from, before the steps of some kinds, which pass on their first input.
class Sources {
 public:
  Sources() = default;
  /// Throws if such steps form a cycle.
  Sources(const Steps& steps, std::initializer_list<Kind> passing);

  Edge of(const Edge& edge) const { return passedOn_[edge.step].value_or(edge); }

 private:
  std::vector<std::optional<Edge>> passedOn_;
};

/// A graph or function without frames. Its first steps are its parameters.
class Dataflow {
 public:
  /// Throws if there is a cycle.
  Dataflow(Steps steps, size_t parameterCount, Edges results);

  size_t size() const { return steps_.size(); }
  const Step& operator[](size_t step) const { return steps_[step]; }
  size_t parameterCount() const { return parameterCount_; }
  const Edges& results() const { return results_; }
  /// A function runs all of these, whether or not its results need them.
  const StepIds& checks() const { return checks_; }
  bool isRead(size_t step) const { return isRead_[step]; }

  /// Where the value comes from, before any steps that pass it on.
  Edge sourceOf(const Edge& edge) const { return sources_.of(edge); }
  /// The step that is the source of that input.
  size_t producer(size_t step, size_t input) const { return sourceOf(steps_[step].inputs.at(input)).step; }

  /// In an order in which they can run. The walk leaves out what lies behind steps for which `isGiven` holds.
  StepIds neededFor(const StepIds& roots, const std::function<bool(size_t)>& isGiven = {}) const;
  /// The same order, with the steps that those only wait for, and all that comes before these.
  StepIds upstreamOf(const StepIds& roots) const;
  /// The steps that a call runs.
  StepIds neededAsFunction() const;
  /// Those that a main graph runs: for its results, and for the checks that come before them.
  StepIds neededAsGraph() const;
  /// The format's nodes that these steps and their parts translate, in the order of running.
  std::vector<size_t> nodesIn(const StepIds& steps) const;

 private:
  StepIds inOrder(const StepIds& roots, const std::function<StepIds(size_t)>& stepsBefore) const;

  Steps steps_;
  size_t parameterCount_;
  Edges results_;
  Sources sources_;
  StepIds checks_;
  std::vector<bool> isRead_;
};

}  // namespace dodiff::dataflow
