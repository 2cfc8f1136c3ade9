#include "ops/formats/common/dataflow/tensor_arrays.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/support/fail.h"
#include "graph/support/lists.h"

namespace dodiff::dataflow {
namespace {

/// The inputs that a step may pass on as they are.
Edges routedInputs(const Step& step) {
  if (step.kind == Kind::merge) return step.inputs;
  const bool routes = step.kind == Kind::identity || step.kind == Kind::forward ||
                      (step.kind >= Kind::switchOn && step.kind <= Kind::nextIteration);
  return partOf(step.inputs, 0, routes ? 1 : 0);
}

class ArrayThreader {
 public:
  ArrayThreader(Steps& steps, const std::vector<ArrayOp>& ops) : steps_(steps), ops_(ops) {
    const Sources sources(steps, {Kind::identity, Kind::forward, Kind::enter, Kind::switchOn});
    for (const ArrayOp& op : ops) {
      const Step& step = steps[op.step];
      if (step.inputs.size() < (op.hasFlow ? 2 : 1)) fail("{}: an input is missing", describe(step));
      const size_t array = sources.of(step.inputs[0]).step;
      if (steps[array].kind != Kind::newArray) {
        fail("{}: its first input must be a TensorArray of the same graph or function", describe(step));
      }
      arrayOf_[op.step] = array;
      holders_[array] = array;
      if (op.writes) holders_[op.step] = array;
    }
  }

  void run() {
    followFlows();
    startMergedFlows();
    std::map<size_t, size_t> latestWrites;
    std::set<size_t> readInFull;
    for (const ArrayOp& op : ops_) {
      const size_t array = arrayOf_[op.step];
      Step& step = steps_[op.step];
      Edge list{latestWrites.try_emplace(array, array).first->second};
      if (op.hasFlow) {
        // The first flow of an array may be any value.
        list = holds(step.inputs.back().step, array) ? step.inputs.back() : Edge{array};
        step.inputs.pop_back();
      } else {
        if (mergedArrays_.contains(array))
          fail("{}: it takes no flow, but a branch or loop writes to its array", describe(step));
        readInFull.insert(array);
      }
      step.inputs[0] = list;
      step.grows = steps_[array].grows;
      if (op.writes) latestWrites[array] = op.step;
    }
    checkNoWriteIsLost(readInFull);
  }

 private:
  bool holds(size_t step, size_t array) const {
    const auto found = holders_.find(step);
    return found != holders_.end() && found->second == array;
  }

  void followFlows() {
    std::map<size_t, StepIds> routes;
    for (size_t step = 0; step < steps_.size(); ++step) {
      for (const Edge& input : routedInputs(steps_[step])) routes[input.step].push_back(step);
    }
    StepIds pending;
    for (const auto& [step, array] : holders_) pending.push_back(step);
    while (!pending.empty()) {
      const size_t step = pending.back();
      pending.pop_back();
      for (const size_t next : routes[step]) {
        if (holders_.emplace(next, holders_[step]).second) pending.push_back(next);
        if (!holds(next, holders_[step])) fail("{}: it merges the flows of two TensorArrays", describe(steps_[next]));
      }
    }
  }

  /// Where a first flow that is just any value meets a written one, the new array takes its way into the frames.
  void startMergedFlows() {
    const Sources sources(steps_, {Kind::identity, Kind::forward});
    std::set<size_t> isPassed;
    const auto start = [&](Edge* flow, size_t array) {
      while (!holders_.contains(flow->step)) {
        const size_t step = sources.of(*flow).step;
        Step& source = steps_[step];
        if ((source.kind != Kind::enter && source.kind != Kind::switchOn) || source.inputs.empty()) {
          *flow = {array};
          return;
        }
        if (!isPassed.insert(step).second) return;
        flow = source.inputs.data();
      }
    };
    for (const auto& [step, array] : holders_) {
      if (steps_[step].kind != Kind::merge) continue;
      mergedArrays_.insert(array);
      for (Edge& input : steps_[step].inputs) start(&input, array);
    }
  }

  /// A write that runs for its effect alone would be left out.
  void checkNoWriteIsLost(const std::set<size_t>& readInFull) const {
    std::set<size_t> isSeen;
    std::set<size_t> isRead;
    StepIds pending;
    for (const ArrayOp& op : ops_) {
      pending.push_back(steps_[op.step].inputs[0].step);
      if (!op.writes) isRead.insert(arrayOf_.at(op.step));
    }
    while (!pending.empty()) {
      const size_t step = pending.back();
      pending.pop_back();
      if (isSeen.insert(step).second) pending = joined(std::move(pending), producersOf(routedInputs(steps_[step])));
    }
    std::set<size_t> isUsed;
    for (const Step& step : steps_) {
      for (const size_t used : joined(producersOf(step.inputs), step.awaited)) isUsed.insert(used);
    }
    for (const ArrayOp& op : ops_) {
      const size_t array = arrayOf_.at(op.step);
      const bool mayRun = isUsed.contains(op.step) || readInFull.contains(array);
      if (op.writes && mayRun && !isSeen.contains(op.step) && isRead.contains(array)) {
        fail("{}: no op on its TensorArray takes the flow that it gives", describe(steps_[op.step]));
      }
    }
  }

  Steps& steps_;
  const std::vector<ArrayOp>& ops_;
  /// By each op.
  std::map<size_t, size_t> arrayOf_;
  /// By each step whose result is a flow of it.
  std::map<size_t, size_t> holders_;
  /// The arrays with a flow that a Merge takes.
  std::set<size_t> mergedArrays_;
};

}  // namespace

void threadTensorArrays(Steps& steps, const std::vector<ArrayOp>& ops) {
  if (!ops.empty()) ArrayThreader(steps, ops).run();
}

}  // namespace dodiff::dataflow
