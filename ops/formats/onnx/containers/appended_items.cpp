#include "ops/formats/onnx/containers/appended_items.h"

#include <algorithm>

#include "graph/support/lists.h"
#include "graph/tensor/polynomial.h"
#include "ops/support/family.h"
#include "ops/support/merge_axes.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"

namespace dodiff::onnx_ops {

// Only an unknown size can differ from step to step.
AppendedItems::AppendedItems(Graph& graph, const Sequence& items, LoopOutputs& step) {
  std::optional<ItemPacking> packing = items.packing();
  if (!packing) return;
  if (packing->item.shape && std::ranges::any_of(*packing->item.shape, hasUnknown)) {
    packing->form = ItemPacking::Form::ragged;
  }
  for (const SDVariable& part : items.parts(graph, *packing)) {
    const Shape sizes = part.getShape();
    const bool varies = hasUnknown(sizes[0]);
    parts_.push_back(
        {step.stacked.size(), varies ? std::optional(step.padded.size()) : std::nullopt, partOf(sizes, 1)});
    step.stacked.push_back(varies ? joinSizes({sizeAt(part, 0), size(part)}) : part);
    if (varies) step.padded.push_back(flattened(part));
  }
}

Sequence AppendedItems::collected(const LoopOutputs& steps) const {
  if (parts_.empty()) return {};
  return Sequence::packed(mapped(parts_, [&](const Part& part) {
    const SDVariable& output = steps.stacked[part.stacked];
    if (!part.padded) return mergeAxes(output, 0, 2);
    const SDVariable& rows = steps.padded[*part.padded];
    const SDVariable starts = iota(sizeAt(rows, 0)) * sizeAt(rows, 1);
    return reshape(gatherRuns(flattened(rows), starts, component(output, 1)),
                   joinSizes({sum(component(output, 0)), toVariable(part.row, rows)}));
  }));
}

}  // namespace dodiff::onnx_ops
