#include "graph/tensor/chunks.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/type.h"

namespace dodiff {

void forEachChunk(const Tensor& array, const std::function<void(const Tensor& chunk, int64_t start)>& visit) {
  constexpr int64_t kChunk = 1 << 13;
  const size_t width = byteSize(array.dataType());
  for (int64_t start = 0; start < array.size(); start += kChunk) {
    checkCancelled();
    const int64_t count = std::min(kChunk, array.size() - start);
    visit(Tensor::borrowBytes(array.dataType(), {count}, array.bytes().subspan(start * width, count * width)), start);
  }
}

void checkConvertible(const Tensor& array, DType dtype, const std::string& name) {
  if (isFloat(dtype) || dtype == array.dataType()) return;
  forEachChunk(array, [&](const Tensor& chunk, int64_t start) {
    const Tensor before = chunk.castTo(DType::f64);
    const Tensor after = chunk.castTo(dtype).castTo(DType::f64);
    const std::span<const double> values = before.values<double>();
    const auto changed = std::ranges::mismatch(values, after.values<double>()).in1;
    if (changed == values.end()) return;
    fail("the array {:?} holds {} at position {}, but its placeholder is {}", name, *changed,
         start + (changed - values.begin()), dtype);
  });
}

}  // namespace dodiff
