#pragma once

#include "graph/op_def.h"

namespace dodiff {

/// The key of one random op in the current call, as a u64 scalar. Its operand is a constant that numbers the op.
/// A program replaces it by `mixKeys(callKey, number)`; by itself it takes the key of seed 0 and call 0.
extern const OpDef kRandomKey;

/// The key for a new random op in the graph of `neighbour`. Its number follows that of the graph's last one.
SDVariable nextKey(const SDVariable& neighbour);

/// For a key and sizes: numbers in [0, 1).
extern const OpDef kUniform;
/// The same numbers as an elementwise function of their positions, which can be fused. The type is bindable, and has an
/// axis.
SDVariable uniformFromPositions(const SDVariable& key, const Type& type);

uint64_t callKey(uint64_t seed, uint64_t call);

/// An independent key for each pair of integer scalars.
SDVariable mixKeys(const SDVariable& key, const SDVariable& label);

struct Dropped {
  SDVariable values;
  /// True where an element is kept if dropout is on.
  SDVariable kept;
};

/// Dropout at a floating-point scalar `rate` if the bool scalar `isOn` holds.
Dropped dropoutIf(const SDVariable& isOn, const SDVariable& x, const SDVariable& rate);

}  // namespace dodiff
