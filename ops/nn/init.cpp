#include <cmath>

#include <dodiff/init.h>

#include "graph/support/fail.h"
#include "graph/tensor/random.h"
#include "graph/tensor/type.h"

namespace dodiff::init {
namespace {

struct Fans {
  double in;
  double out;
};

Fans fansOf(const Sizes& shape) {
  const auto count = static_cast<double>(elementCount(shape));
  if (shape.size() < 2) return {count, count};
  const auto first = static_cast<double>(shape[0]);
  const auto second = static_cast<double>(shape[1]);
  return shape.size() == 2 ? Fans{first, second} : Fans{count / first, count / second};
}

template <class Draw>
WeightInit drawing(Draw draw) {
  return [draw](const Sizes& shape, uint64_t seed) {
    Tensor tensor = Tensor::uninitialized(DType::f64, shape);
    const RandomStream stream(seed);
    uint64_t i = 0;
    for (double& value : tensor.mutableValues<double>()) value = draw(stream, i++);
    return tensor;
  };
}

using Variance = double (*)(Fans);

WeightInit normalWith(Variance variance) {
  return [variance](const Sizes& shape, uint64_t seed) {
    return normal(0, std::sqrt(variance(fansOf(shape))))(shape, seed);
  };
}

WeightInit uniformWith(Variance variance) {
  return [variance](const Sizes& shape, uint64_t seed) {
    const double bound = std::sqrt(3 * variance(fansOf(shape)));
    return uniform(-bound, bound)(shape, seed);
  };
}

double glorot(Fans fans) { return 2 / (fans.in + fans.out); }
double lecun(Fans fans) { return 1 / fans.in; }
double he(Fans fans) { return 2 / fans.in; }

}  // namespace

WeightInit constant(double value) {
  return [value](const Sizes& shape, uint64_t) { return Tensor::full(DType::f64, shape, value); };
}

WeightInit identity() {
  return [](const Sizes& shape, uint64_t) {
    if (shape.size() != 2) fail("init::identity needs a matrix, not the shape {}", toString(shape));
    Tensor tensor = Tensor::zeros(DType::f64, shape);
    for (int64_t i = 0; i < std::min(shape[0], shape[1]); ++i) tensor.mutableValues<double>()[(i * shape[1]) + i] = 1;
    return tensor;
  };
}

WeightInit normal(double mean, double standardDeviation) {
  return drawing([=](const RandomStream& stream, uint64_t i) { return mean + (standardDeviation * stream.normal(i)); });
}

WeightInit uniform(double low, double high) {
  return drawing([=](const RandomStream& stream, uint64_t i) { return low + ((high - low) * stream.uniform(i)); });
}

WeightInit xavier() { return normalWith(glorot); }
WeightInit xavierUniform() { return uniformWith(glorot); }
WeightInit xavierFanIn() { return normalWith(lecun); }
WeightInit lecunUniform() { return uniformWith(lecun); }
WeightInit relu() { return normalWith(he); }
WeightInit reluUniform() { return uniformWith(he); }

}  // namespace dodiff::init
