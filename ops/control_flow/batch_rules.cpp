#include <algorithm>

#include "graph/walk.h"
#include "ops/control_flow/loop.h"
#include "ops/control_flow/transform_rules.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

MappedValues operandsFrom(const BatchContext& c, size_t first) {
  return mapped(std::views::iota(first, c.inputCount()), [&](size_t i) { return c.operand(i); });
}

Variables branchResults(const BatchContext& c, size_t branch) {
  return mapped(c.mapRegion(branch, operandsFrom(c, 1)),
                [&](const MappedValue& result) { return withBatchAxis(result, c.size()); });
}

/// Whether the branch may run for examples that do not take it: it cannot fail, and the mask of a `where` keeps all of
/// it out of their gradients.
bool canRunUntaken(const Graph& branch) {
  return !anyNode(branch, [](const Graph& graph, const Node& node) {
    const Type& result = graph.type(node.outputs[0]);
    if (!result.isConcrete()) return true;
    const Traits& traits = node.op->traits;
    const bool isArithmetic = (traits.elementwise || traits.reduction) && (!isInteger(result.dtype) || node.is(kCast));
    const bool isGuard = traits.elementwise && !node.is(kWhere) && node.op->role(1) == Role::selector;
    return !node.isLeaf() && !node.op->view && !graph.value(node.outputs[0]).constant && (!isArithmetic || isGuard);
  });
}

/// Each example has a condition of its own.
Variables selectBranches(const BatchContext& c) {
  const auto resultTypes = [&](size_t branch) { return typesOf(*c.region(branch), c.region(branch)->outputs()); };
  if (!canRunUntaken(*c.region(0)) || !canRunUntaken(*c.region(1)) || resultTypes(0) != resultTypes(1)) return {};
  Variables results = branchResults(c, 0);
  const Variables others = branchResults(c, 1);
  for (size_t i = 0; i < results.size(); ++i) {
    const SDVariable ones = toVariable(Sizes(results[i].rank() - 1, 1), c.arg());
    results[i] = where(reshape(c.arg(), batchShape(c, ones)), results[i], others[i]);
  }
  return results;
}

/// The body of a scan or a loop, for a batch. A state is batched if its first value is, or if a step makes it so.
class BatchedBody {
 public:
  explicit BatchedBody(const BatchContext& c) : c_(c), parts_(c.node()), operands_(operandsFrom(c, 1)) {}

  /// Calls `build`, which traces `step`, until that finds no more batched states. Returns the node's results.
  Variables run(const std::function<Variables()>& build) {
    try {
      Variables results = build();
      for (size_t i = parts_.states; i < results.size(); ++i) {
        if (isResultBatched(i)) results[i] = moveAxis(results[i], 1, 0);
      }
      return results;
    } catch (const FoundStates&) {
      return run(build);
    }
  }

  Variables initialStates() const {
    return mapped(std::views::iota(size_t{0}, parts_.states), [&](size_t i) {
      return operands_[i].isBatched ? withBatchAxis(c_.operand(i + 1), c_.size()) : c_.arg(i + 1);
    });
  }

  /// With the steps along axis 0.
  Variables sequences() const {
    return mapped(partOf(operands_, parts_.states, parts_.firstCapture()), [](const MappedValue& sequence) {
      return sequence.isBatched ? moveAxis(sequence.value, 0, 1) : sequence.value;
    });
  }

  /// The region's results, given the states and the items.
  Variables step(const Variables& given) {
    MappedValues arguments = operands_;
    for (size_t i = 0; i < given.size(); ++i) arguments[i].value = given[i];
    const MappedValues found = c_.mapRegion(0, arguments);
    isResultBatched_ = mapped(found, std::mem_fn(&MappedValue::isBatched));
    Variables results = mapped(found, std::mem_fn(&MappedValue::value));
    bool isSettled = true;
    for (size_t i = 0; i < parts_.states; ++i) {
      if (operands_[i].isBatched) {
        results[i] = withBatchAxis(found[i], c_.size());
      } else if (found[i].isBatched) {
        operands_[i].isBatched = true;
        isSettled = false;
      }
    }
    if (!isSettled) throw FoundStates{};
    return results;
  }

  bool isResultBatched(size_t index) const { return isResultBatched_[index]; }

 private:
  /// Leaves a trace that has to be done again.
  struct FoundStates {};

  const BatchContext& c_;
  BodyParts parts_;
  MappedValues operands_;
  std::vector<bool> isResultBatched_;
};

}  // namespace

Variables batchBranch(const BatchContext& c) {
  // A branch that does not fit is an error only once it is taken.
  const std::vector<Value> example = mapped(operandsFrom(c, 1), exampleFacts);
  if (!tryReplay(*c.region(0), example) || !tryReplay(*c.region(1), example)) return {};
  if (c.isBatched()) return selectBranches(c);
  return ifCond(c.arg(), [&] { return branchResults(c, 0); }, [&] { return branchResults(c, 1); });
}

Variables batchScan(const BatchContext& c) {
  if (c.isBatched()) return {};
  BatchedBody body(c);
  const ScanBody step = [&](const Variables& states, const Variables& items) {
    const Variables results = body.step(joined(states, items));
    return ScanResult{partOf(results, 0, states.size()), partOf(results, states.size())};
  };
  return body.run([&] {
    const ScanResult all =
        scan(body.initialStates(), body.sequences(), step, {.reverse = c.attr<bool>("reverse"), .steps = c.arg()});
    return joined(all.states, all.outputs);
  });
}

Variables batchLoop(const BatchContext& c) {
  if (c.isBatched() || c.attr<int64_t>("padded") > 0) return {};
  BatchedBody body(c);
  const size_t last = c.node().outputs.size() - 1;
  const LoopBody step = [&](const Variables& states) {
    const Variables results = body.step(states);
    return LoopStep{partOf(results, 0, states.size()), partOf(results, states.size(), last), results[last]};
  };
  return body.run([&] {
    const Variables initial = body.initialStates();
    const TracedLoop traced = traceLoop(Graph::of(c.arg()), initial, step);
    // Examples that end at different steps each run a loop of their own.
    if (body.isResultBatched(last)) return Variables{};
    return applyAll(kLoop, joined(Variables{c.arg()}, initial, traced.body.captures),
                    {{"states", std::ssize(initial)}, {"sizesVary", traced.sizesVary}}, {traced.body.region});
  });
}

Variables batchCustomGradient(const BatchContext& c) {
  const auto count = static_cast<size_t>(c.attr<int64_t>("inputs"));
  const Variables operands =
      mapped(std::views::iota(size_t{0}, 1 + count), [&](size_t i) { return withBatchAxis(c.operand(i), c.size()); });
  const Traced batchedRule = [&](const Variables& given) {
    const MappedValues arguments = joined(MappedValues{{given[0], true}, {given[1], true}}, operandsFrom(c, 1 + count));
    return mapped(c.mapRegion(0, arguments),
                  [&](const MappedValue& gradient) { return withBatchAxis(gradient, c.size()); });
  };
  const Closure rule = trace(Graph::of(c.arg()), {typeOf(operands[0]), typeOf(operands[0])}, batchedRule);
  return applyAll(kCustomGradient, joined(operands, rule.captures), c.attributes(), {rule.region});
}

}  // namespace dodiff
