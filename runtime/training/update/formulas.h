#pragma once

#include <optional>
#include <string>

#include "runtime/training/procedure.h"

namespace dodiff {

/// New values for some slots, which follow element by element from their old values and from some operands.
struct Formulas {
  struct Operand {
    SDVariable value;
    /// A scalar slot with a bound on the magnitude of its elements or, if `isExact`, with its very value.
    StateSlot bound;
    bool isExact = false;
  };
  struct Change {
    StateSlot slot;
    SDVariable before;
    SDVariable after;
    /// For messages, such as `the update of "w"`.
    std::string name;
  };

  /// The value of a slot that is to be changed.
  SDVariable read(const StateSlot& slot) { return block ? addBlock(slot->type().dtype) : assignments.read(slot); }
  /// A leaf that stands for any block of some array.
  SDVariable addBlock(DType dtype) { return assignments.read(makeStoredVariable(Tensor::zeros(dtype, block.value()))); }

  /// If set, the formulas are for a block of this shape, and not for the whole slots.
  std::optional<Sizes> block;
  /// Holds the graph, and assigns nothing.
  Assignments assignments = Assignments();
  std::vector<Operand> operands;
  std::vector<Change> changes;
};

}  // namespace dodiff
