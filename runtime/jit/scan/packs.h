#pragma once

// Superword-level parallelism (SLP): which scalars share a vector. A *pack* is some ops that are alike and independent,
// and so can be computed as one.

#include "runtime/jit/scan/step_program.h"
#include "runtime/jit/scan/unroll.h"

namespace dodiff::jit {

/// How the elements of each array are dealt out to packs.
enum class Packing : uint8_t {
  none,      ///< One each. That needs no shuffles, and suits a body that takes its arrays apart.
  flat,      ///< In row-major order, filling each vector.
  rows,      ///< The same, with a new pack for each row.
  stateAxis  ///< Along the first axis of the largest state, such as its directions. One each if they lack that axis.
};

/// The lanes for some scalars, of which those that are `kNone` do not matter.
Lanes lanesOf(std::vector<Scalar> scalars);

struct Packs {
  bool operator==(const Packs&) const = default;

  /// The elements of the states.
  std::vector<Lanes> states;
  /// The ops that compute. Those that a pack reads come before it, unless it holds a costly function.
  std::vector<Lanes> ops;
};

/// Packs the live scalars into vectors of `laneCount` lanes. With any packing, independent calls of one costly
/// function, such as four sines, share a pack.
Packs choosePacks(const UnrolledBody& body, const std::vector<bool>& isLive, Packing packing, size_t laneCount);

/// For each scalar, whether it may differ from step to step.
std::vector<bool> changingScalars(const UnrolledBody& body);

}  // namespace dodiff::jit
