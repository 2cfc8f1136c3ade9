#include <numeric>

#include <dodiff/slicing.h>

#include "graph/copy.h"
#include "graph/transaction.h"
#include "graph/walk.h"
#include "ops/control_flow/loop.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

/// Throws if there are fewer than `leastResults`.
Variables buildBody(const ForeignNode& n, const Variables& arguments, size_t leastResults) {
  const auto& body = n.attr<Subgraph>("body");
  if (body.parameters.size() != arguments.size() || body.results.size() < leastResults) {
    fail("its body must have {} inputs and at least {} outputs, but has {} and {}", arguments.size(), leastResults,
         body.parameters.size(), body.results.size());
  }
  return body.build(arguments);
}

Variables branch(const ForeignNode& n) {
  const auto named = [&](std::string_view name) { return [&body = n.attr<Subgraph>(name)] { return body.build({}); }; };
  return ifCond(n[0], named("then_branch"), named("else_branch"));
}

bool isKnownToHold(const SDVariable& condition) {
  return knownValue(condition) != nullptr && holds(*knownValue(condition));
}

/// Whether the loop goes on, if that is the same after each step and the states keep their shapes. Else an empty
/// handle.
SDVariable steadyCondition(const Variables& initial, const LoopBody& step) {
  Graph& graph = Graph::of(initial[0]);
  Transaction transaction(graph);
  const auto [body, sizesVary] = traceLoop(graph, initial, step);
  const Graph& region = *body.region;
  const ValueIds states = partOf(region.inputs(), 0, initial.size());
  const ValueIds condition = {region.outputs().back()};
  const auto isState = [&](ValueId id) { return std::ranges::count(states, id) > 0; };
  if (sizesVary || !reachedInputs(region, condition, isState).empty()) return {};
  GraphCopier copier(region, graph);
  copier.bind(partOf(region.inputs(), initial.size()), graph.idsOf(body.captures));
  const SDVariable goesOn = graph.handle(copier.copyUpTo(condition)[0]);
  return isKnownToHold(goesOn) ? transaction.commit({goesOn})[0] : SDVariable();
}

/// A loop that only counts, and whose states keep their shapes, is a scan, which plans run faster.
Variables countedLoop(const ForeignNode& n) {
  const SDVariable yes = n.constant(Tensor::scalar(true));
  const SDVariable begins = n.hasInput(1) ? reshape(n[1], {}) : yes;
  const SDVariable limit = n.hasInput(0) ? reshape(n[0], {}) : n.constant(Tensor::scalar(INT64_MAX));
  // The first state is the number of the step.
  const Variables initial = joined(Variables{scalarLike(limit, 0)}, partOf(n.inputs(), 2));
  const LoopBody step = [&](const Variables& states) {
    const Variables results = buildBody(n, joined(Variables{states[0], yes}, partOf(states, 1)), states.size());
    return LoopStep{joined(Variables{states[0] + 1}, partOf(results, 1, states.size())), partOf(results, states.size()),
                    reshape(results[0], {})};
  };
  const ScanBody countedStep = [&](const Variables& states, const Variables& /*items*/) {
    const LoopStep next = step(states);
    return ScanResult{next.states, next.outputs};
  };
  const LoopBody limitedStep = [&](const Variables& states) {
    LoopStep next = step(states);
    next.goesOn = next.goesOn & (next.states[0] < limit);
    return next;
  };
  const SDVariable goesOn = n.hasInput(0) && isKnownToHold(begins) ? steadyCondition(initial, step) : SDVariable();
  const auto stepCount = [&] {
    // Both conditions hold for now, but may be constants that the user changes.
    const SDVariable count = maximum(limit, 0);
    return ifCond(
        begins & goesOn, [&] { return count; }, [&] { return minimum(count, castTo(begins, count.dataType())); });
  };
  const ScanResult result = goesOn ? scan(initial, {}, countedStep, {.steps = stepCount()})
                                   : loop(begins & (limit > 0), initial, limitedStep);
  return joined(partOf(result.states, 1), result.outputs);
}

/// A list attribute with an item for each of `count` values; zeros by default.
Sizes itemsOf(const ForeignNode& n, std::string_view name, size_t count) {
  Sizes items = n.integers(name, Sizes(count));
  if (items.size() != count) fail("its attribute {:?} needs {} items, but has {}", name, count, items.size());
  return items;
}

SDVariable moveAxis(const SDVariable& x, int64_t from, int64_t to) {
  if (from == to) return x;
  const size_t rank = x.getShape().size();
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  const auto moved = static_cast<int64_t>(normalizeAxis(from, rank));
  std::erase(order, moved);
  order.insert(order.begin() + static_cast<ptrdiff_t>(normalizeAxis(to, rank)), moved);
  return permute(x, order);
}

SDVariable directed(const SDVariable& sequence, int64_t direction) {
  if (direction != 0 && direction != 1) fail("a direction must be 0 or 1, not {}", direction);
  return direction == 0 ? sequence : reverse(sequence, {0});
}

/// How many of the operands are states.
size_t stateCount(const ForeignNode& n, const Variables& operands) {
  const auto sequences = n.attr<int64_t>("num_scan_inputs");
  if (sequences < 1 || sequences > std::ssize(operands)) {
    fail("it cannot scan {} of {} inputs", sequences, operands.size());
  }
  return operands.size() - static_cast<size_t>(sequences);
}

ScanResult scanWithBody(const ForeignNode& n, const Variables& initial, const Variables& sequences) {
  return scan(initial, sequences, [&](const Variables& states, const Variables& items) {
    const Variables results = buildBody(n, joined(states, items), states.size());
    return ScanResult{partOf(results, 0, states.size()), partOf(results, states.size())};
  });
}

Variables scanAlongAxes(const ForeignNode& n) {
  const size_t states = stateCount(n, n.inputs());
  Variables sequences = partOf(n.inputs(), states);
  const Sizes axes = itemsOf(n, "scan_input_axes", sequences.size());
  const Sizes directions = itemsOf(n, "scan_input_directions", sequences.size());
  for (size_t i = 0; i < axes.size(); ++i) sequences[i] = directed(moveAxis(sequences[i], axes[i], 0), directions[i]);

  auto [finals, outputs] = scanWithBody(n, partOf(n.inputs(), 0, states), sequences);
  const Sizes outputAxes = itemsOf(n, "scan_output_axes", outputs.size());
  const Sizes outputDirections = itemsOf(n, "scan_output_directions", outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = moveAxis(directed(outputs[i], outputDirections[i]), 0, outputAxes[i]);
  }
  return joined(finals, outputs);
}

/// In opset 8 all operands have a batch axis first, and the first may give the length of each sequence.
Variables scanBatch(const ForeignNode& n) {
  const Variables operands = partOf(n.inputs(), 1);
  const size_t states = stateCount(n, operands);
  const Sizes directions = itemsOf(n, "directions", operands.size() - states);
  const ScanBody example = [&](const Variables& /*states*/, const Variables& items) {
    const SDVariable length = n.hasInput(0) ? reshape(items.back(), {1}) : SDVariable();
    Variables sequences = partOf(items, states, operands.size());
    for (size_t i = 0; i < sequences.size(); ++i) {
      sequences[i] = directed(length ? stridedSlice(sequences[i], {0}, length, {1}) : sequences[i], directions[i]);
    }
    auto [finals, outputs] = scanWithBody(n, partOf(items, 0, states), sequences);
    for (SDVariable& output : outputs) {
      if (length) output = nn::pad(output, {0}, sizesOf(items[states], 0, 1) - length, {.axes = {0}});
    }
    return ScanResult{.outputs = joined(finals, outputs)};
  };
  return scan({}, n.hasInput(0) ? joined(operands, Variables{n[0]}) : operands, example).outputs;
}

}  // namespace

void addControlFlow(Translators& table) {
  table.add("If", "if", branch);
  table.add("Loop", "loop", countedLoop);
  table.add("Scan", "scan", [](const ForeignNode& n) { return n.version() < 9 ? scanBatch(n) : scanAlongAxes(n); });
}

}  // namespace dodiff::onnx_ops
