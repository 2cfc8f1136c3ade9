#include "runtime/exec/outputs.h"

#include <algorithm>

#include "graph/stored_variable.h"
#include "graph/support/fail.h"

namespace dodiff {
namespace {

/// Returns whether the output is to be written in place.
bool findMemory(Tensor& output, const OutputRequest& request, const OutputAllocator& allocator) {
  if (std::optional<Tensor> given = allocator ? allocator(request) : std::nullopt) output = *std::move(given);
  if (output.dataType() == request.dtype && output.shape() == request.sizes) return true;
  if (!output.isBorrowed()) return false;
  fail("output {} is {}, but the memory given for it is {}", request.index, Type{request.dtype, toShape(request.sizes)},
       Type::of(output));
}

}  // namespace

void prepareOutput(Tensor& output, const OutputRequest& request, const OutputAllocator& allocator) {
  if (!findMemory(output, request, allocator)) output = Tensor::uninitialized(request.dtype, request.sizes);
}

void deliver(const Tensor& result, Tensor& output, size_t index, const OutputAllocator& allocator) {
  if (findMemory(output, {index, result.dataType(), result.shape()}, allocator)) {
    std::ranges::copy(result.bytes(), output.mutableBytes().begin());
  } else {
    output = retained(result);
  }
}

}  // namespace dodiff
