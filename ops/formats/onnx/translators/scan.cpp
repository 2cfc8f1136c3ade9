#include <dodiff/control_flow.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/formats/onnx/translators/control_flow.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"
#include "ops/support/transform_rules.h"

namespace dodiff::onnx_ops {
namespace {

/// A list attribute with an item for each of `count` values; zeros by default.
Sizes itemsOf(const ForeignNode& n, std::string_view name, size_t count) {
  Sizes items = n.integers(name, Sizes(count));
  if (items.size() != count) fail("its attribute {:?} needs {} items, but has {}", name, count, items.size());
  return items;
}

/// The axes may count from the end.
SDVariable withAxisMoved(const SDVariable& x, int64_t from, int64_t to) {
  if (from == to) return x;
  const auto fromStart = [&](int64_t axis) { return static_cast<int64_t>(normalizeAxis(axis, x.getShape().size())); };
  return moveAxis(x, fromStart(from), fromStart(to));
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
  const auto& body = n.attr<Subgraph>("body");
  checkBody({body.parameters.size(), body.results.size()}, initial.size() + sequences.size(), initial.size());
  return scan(initial, sequences, [&](const Variables& states, const Variables& items) {
    const Variables results = body.build(joined(states, items));
    return ScanResult{partOf(results, 0, states.size()), partOf(results, states.size())};
  });
}

Variables scanAlongAxes(const ForeignNode& n) {
  const size_t states = stateCount(n, n.inputs());
  Variables sequences = partOf(n.inputs(), states);
  const Sizes axes = itemsOf(n, "scan_input_axes", sequences.size());
  const Sizes directions = itemsOf(n, "scan_input_directions", sequences.size());
  for (size_t i = 0; i < axes.size(); ++i)
    sequences[i] = directed(withAxisMoved(sequences[i], axes[i], 0), directions[i]);

  auto [finals, outputs] = scanWithBody(n, partOf(n.inputs(), 0, states), sequences);
  const Sizes outputAxes = itemsOf(n, "scan_output_axes", outputs.size());
  const Sizes outputDirections = itemsOf(n, "scan_output_directions", outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = withAxisMoved(directed(outputs[i], outputDirections[i]), 0, outputAxes[i]);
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

void addScan(Translators& table) {
  table.add("Scan", "scan", [](const ForeignNode& n) { return n.version() < 9 ? scanBatch(n) : scanAlongAxes(n); });
}

}  // namespace dodiff::onnx_ops
