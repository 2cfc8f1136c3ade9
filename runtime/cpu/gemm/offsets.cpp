#include "runtime/cpu/gemm/offsets.h"

#include <algorithm>

#include "graph/tensor/type.h"

namespace dodiff::cpu {

Offsets::Offsets(const Layout& layout, size_t begin, size_t end) : Offsets() {
  for (size_t axis = begin; axis < end; ++axis) {
    layout_.sizes.push_back(layout.sizes[axis]);
    layout_.strides.push_back(layout.strides[axis]);
  }
  coalesce({&layout_, 1});
  count_ = elementCount(layout_.sizes);
}

int64_t Offsets::operator[](int64_t index) const {
  int64_t offset = 0;
  for (size_t axis = layout_.rank() - 1; axis > 0; --axis) {
    offset += index % layout_.sizes[axis] * layout_.strides[axis];
    index /= layout_.sizes[axis];
  }
  return offset + (index * layout_.strides[0]);
}

void Offsets::list(int64_t first, int64_t count, int64_t base, int64_t* offsets) const {
  const int64_t inner = layout_.sizes.back();
  const int64_t stride = step();
  for (int64_t index = first; index < first + count;) {
    const int64_t start = base + (*this)[index];
    const int64_t run = std::min(inner - (index % inner), first + count - index);
#pragma omp simd
    for (int64_t i = 0; i < run; ++i) offsets[i] = start + (i * stride);
    offsets += run;
    index += run;
  }
}

std::string Offsets::toString() const { return dodiff::toString(layout_.sizes) + dodiff::toString(layout_.strides); }

}  // namespace dodiff::cpu
