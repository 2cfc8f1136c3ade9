#include "graph/tensor/convert.h"

#include <algorithm>

#include "graph/tensor/dispatch.h"

namespace dodiff {

void convertInto(const Tensor& source, Tensor& target) {
  dispatchStored(source.dataType(), [&]<class From>() {
    dispatchStored(target.dataType(), [&]<class To>() {
      std::ranges::transform(source.values<From>(), target.mutableValues<To>().begin(),
                             [](From value) { return convert<To>(value); });
    });
  });
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dataType() != b.dataType() || a.shape() != b.shape()) return false;
  return a.bytes().data() == b.bytes().data() || std::ranges::equal(a.bytes(), b.bytes());
}

}  // namespace dodiff
