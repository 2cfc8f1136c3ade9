#pragma once

// Bounds on what a file or a graph may demand.

#include <cstdint>
#include <string_view>

#include <dodiff/export.h>

namespace dodiff {

/// Past one of these, dodiff throws before it allocates. The defaults are far above what real models need.
struct DODIFF_API Limits {
  /// The field of that name. Throws if there is none.
  int64_t& operator[](std::string_view name);

  /// The axes of one value.
  int64_t rank = 32;
  /// The elements of one value, even if it is never stored.
  int64_t elements = int64_t{1} << 36;
  /// The results of all nodes in one graph, with its gradients.
  int64_t nodes = 10'000'000;
  /// Branches, loops and functions within each other. Each level takes a few KiB of the stack.
  int64_t nesting = 32;
  /// The nodes that the functions, subgraphs and sequences of one imported file expand to.
  int64_t expandedNodes = 1'000'000;
  /// What the compressed or sparse tensors of one file unpack to, and the constants that its functions copy.
  int64_t unpackedBytes = int64_t{1} << 34;
  /// One tensor, and all that one plan allocates. 0 stands for the machine's memory, or a container's limit.
  int64_t memoryBytes = 0;
};

/// They hold for the whole process. Any thread may call these at any time.
DODIFF_API Limits getLimits();
/// Throws if one is negative.
DODIFF_API void setLimits(const Limits& limits);

}  // namespace dodiff
