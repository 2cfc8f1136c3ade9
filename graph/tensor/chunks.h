#pragma once

// Passes over a large array that hold only a small part of any result at a time.

#include <functional>
#include <string>

#include <dodiff/tensor.h>

namespace dodiff {

/// Visits the elements as vectors that fit in the cache, each with the position of its first element. They borrow the
/// array's memory.
void forEachChunk(const Tensor& array, const std::function<void(const Tensor& chunk, int64_t start)>& visit);

/// Throws if `dtype` is no float, and cannot hold one of the array's values.
void checkConvertible(const Tensor& array, DType dtype, const std::string& name);

}  // namespace dodiff
