#pragma once

// What both attention kernels do with their operands.

#include "runtime/kernel_support/lower_context.h"
#include "runtime/kernel_support/matrices.h"

namespace dodiff::cpu {

/// Where a value that the region reads lies.
Array arrayOf(const LowerContext& c, ValueId value);

/// The array, or a copy if its stride along the last axis is not 1.
Array withContiguousRows(const LowerContext& c, const Array& array);

/// The same for an array that is broadcast again later, and so loses any repetitions along its last axis.
Array readableByLoops(const LowerContext& c, Array array);

/// A matrix with the last two sizes of `matrix` for each head, which `heads` has before its own last two.
Matrices matricesForHeads(const Layout& layout, Sizes heads, std::span<const int64_t> matrix);

/// The layout for a result. Heads that were split off the queries' features are then merged again without a copy.
Layout layoutLikeQueries(const Layout& queries, const Sizes& sizes);

/// The offsets of all indices, as the microkernel and the packing take them.
std::vector<int64_t> tableOf(const Offsets& offsets);

}  // namespace dodiff::cpu
