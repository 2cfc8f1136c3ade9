#pragma once

// Where a run writes its results. All state that lasts from call to call, a training step's weights as well as a
// session's caches, is memory that the caller hands to the run in one of these ways.

#include <functional>
#include <optional>
#include <span>

#include <dodiff/tensor.h>

namespace dodiff {

/// An output that a run is about to write.
struct OutputRequest {
  size_t index;
  DType dtype;
  const Sizes& sizes;
  /// The address of an input that the output begins with, or null. Given that very address, with room behind it, the
  /// run only appends, and the input keeps its value.
  const std::byte* extends = nullptr;
};

/// Returns memory of the requested type, or nothing for the default.
using OutputAllocator = std::function<std::optional<Tensor>(const OutputRequest&)>;

/// Takes the allocator's memory, if there is any. Otherwise it leaves an output that has the requested type as it is,
/// to be written in place, and replaces any other. Throws if that one borrows the caller's memory.
void prepareOutput(Tensor& output, const OutputRequest& request, const OutputAllocator& allocator);

/// The same for a result that exists already. It is copied only into memory that is to be written in place.
void deliver(const Tensor& result, Tensor& output, size_t index, const OutputAllocator& allocator);

}  // namespace dodiff
