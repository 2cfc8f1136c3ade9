#pragma once

// Branches and loops pass only tensors. So a value that they pass needs one layout as tensors, which holds what either
// branch or any step makes of it. That is found by trial: a value that does not fit widens the layout, and the node is
// built again. A layout can widen only a few times.

#include <exception>

#include "ops/formats/onnx/containers/binding.h"

namespace dodiff::onnx_ops {

/// The layouts of the results of a branch, or of the states of a loop.
class Carriers {
 public:
  explicit Carriers(Graph& graph) : graph_(&graph) {}

  /// Calls `build`, which packs values, until none of those widens a layout.
  template <class Build>
  auto settle(const Build& build) {
    while (true) {
      try {
        return build();
      } catch (const Widened&) {
        continue;
      }
    }
  }

  /// Only within `settle`. Throws if the values differ from earlier ones in their number or kinds.
  Variables pack(const Bindings& values);
  /// Reads as many of the tensors as the layouts take.
  Bindings unpack(const Variables& tensors) const;

 private:
  struct Widened : std::exception {};

  /// The element's tensors, and for an optional whether it is present.
  struct Carrier {
    void widen(const Optional& value);
    bool hasFlag() const { return mayBeEmpty && (tensor || isSequence); }
    bool hasLayoutOf(const Carrier& other) const;
    size_t elementSize() const;
    Variables packElement(Graph& graph, const Optional& value) const;

    bool mayBeEmpty = false;
    /// Set if it is a tensor.
    std::optional<Type> tensor;
    bool isSequence = false;
    /// Set if the sequence is always a list of that length.
    std::optional<size_t> length;
    std::optional<ItemPacking> packing;
  };

  Graph* graph_;
  /// Set by the first values.
  std::optional<std::vector<Carrier>> carriers_;
};

}  // namespace dodiff::onnx_ops
