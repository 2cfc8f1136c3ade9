#pragma once

// To pass a growing sequence from step to step would copy it each time. If a loop only appends to it, each step starts
// from an empty one instead, and gives what it has added as outputs.

#include "ops/formats/onnx/containers/sequence.h"

namespace dodiff::onnx_ops {

/// The outputs of one step of a loop, or those of all steps.
struct LoopOutputs {
  /// These have the same shape in each step.
  Variables stacked;
  /// These are vectors of any length. The loop pads them to one.
  Variables padded;
};

/// What the steps of a loop append to one sequence.
class AppendedItems {
 public:
  /// Adds the items of one step to its outputs.
  AppendedItems(Graph& graph, const Sequence& items, LoopOutputs& step);

  /// The items of all steps, from the loop's outputs.
  Sequence collected(const LoopOutputs& steps) const;

 private:
  /// Where a part of the items' packing is among the outputs.
  struct Part {
    /// If its length varies, this output has that length and its number of elements.
    size_t stacked;
    /// Set if so.
    std::optional<size_t> padded;
    /// Its sizes after the first.
    Shape row;
  };

  std::vector<Part> parts_;
};

}  // namespace dodiff::onnx_ops
