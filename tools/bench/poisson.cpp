// A training step of the network in docs/examples/poisson.cpp: third derivatives of two small layers, and Adam.

#include <numbers>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

void timeStep(int64_t points) {
  SameDiff sd;
  TensorMap data;
  const SDVariable x = randomInput(sd, data, "x", {points, 1}, init::uniform(0, 1));
  const SDVariable y = randomInput(sd, data, "y", {points, 1}, init::uniform(0, 1));
  SDVariable layer = (concat({x, y}, 1) * 4) - 2;
  for (int depth = 0; const Sizes& sizes : {Sizes{2, 32}, Sizes{32, 32}, Sizes{32, 1}}) {
    const NameScope scope = sd.withNameScope(std::to_string(++depth));
    layer = mmul(depth > 1 ? tanh(layer) : layer, sd.var("w", DType::f32, sizes, init::xavier()));
    layer += sd.var("b", DType::f32, {sizes[1]});
  }
  const std::vector<SDVariable> slopes = gradients(16 * x * (1 - x) * y * (1 - y) * layer, {x, y});
  const double pi = std::numbers::pi;
  const SDVariable source = 2 * pi * pi * sin(pi * x) * sin(pi * y);
  sd.setLossVariables({mean(square(grad(slopes[0], x) + grad(slopes[1], y) + source))});
  sd.setTrainingConfig({.updater = Adam{}, .batchSize = points, .shuffle = false});
  report(std::to_string(points) + " points", measure([&] { sd.fit(data); }));
}

const Benchmark kPoisson("poisson", [] {
  timeStep(128);
  timeStep(4096);
});

}  // namespace
}  // namespace dodiff::bench
