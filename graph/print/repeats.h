#pragma once

// Finds the layers that a graph repeats, from its structure alone. In a suitable order of the ops, they are tandem
// repeats of the ops' signatures whose copies are also wired alike.

#include "graph/print/flowchart.h"

namespace dodiff {

/// `count` copies of the `period` vertices from `begin` on.
struct Repeat {
  size_t end() const { return begin + (period * count); }
  bool holds(size_t vertex) const { return vertex >= begin && vertex < end(); }
  size_t copyOf(size_t vertex) const { return (vertex - begin) / period; }
  /// The vertex in the first copy that corresponds to this one.
  size_t original(size_t vertex) const { return begin + ((vertex - begin) % period); }
  /// How many vertices need not be drawn.
  size_t savings() const { return period * (count - 1); }

  size_t begin = 0;
  size_t period = 0;
  size_t count = 1;
};

/// Ordered by `begin`, outer ones first. An inner one lies in the first copy of the one around it.
std::vector<Repeat> findRepeats(const Flowchart& flow);

/// Whether each copy reads the one before it. Otherwise they stand side by side.
bool isSerial(const Flowchart& flow, const Repeat& repeat);

/// The vertices that all copies read, such as an attention mask.
std::vector<size_t> invariantsOf(const Flowchart& flow, const Repeat& repeat);

}  // namespace dodiff
