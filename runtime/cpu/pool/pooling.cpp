#include "runtime/cpu/pool/pooling.h"

#include "ops/nn/pooling.h"
#include "runtime/cpu/pool/window_walk.h"
#include "runtime/schedule/images.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

/// Emits `run(walk, operands)` on the node's floating-point operands.
Arrays emitPooling(const LowerContext& c, const Sizes& image,
                   const std::function<void(const WindowWalk&, Operands)>& run) {
  ScheduleBuilder& builder = c.builder();
  Arrays inputs;
  for (const Array& operand : c.operands()) {
    if (operand.dtype == DType::f32) inputs.push_back(channelsLast(builder, operand));
  }
  const WindowWalk walk(image[0], image[1], poolingWindow(c, image), builder.threads());
  const Array result = builder.allocate(DType::f32, channelsLast(c.resultType().sizes()));
  builder.emit({.implementation = implementationName("pooling", walk.threads()),
                .instantiate = stateless([walk, run](Operands at, std::byte*) { run(walk, at); })},
               inputs, {result});
  return {result};
}

std::vector<float> weightsOf(const LowerContext& c, const Sizes& image) {
  const std::vector<double> weights = averagingWeights(c, poolingWindow(c, image));
  return {weights.begin(), weights.end()};
}

}  // namespace

Arrays lowerMaxPool(const LowerContext& c) {
  return emitPooling(c, c.operand().sizes(), [](const WindowWalk& walk, Operands at) {
    walk.forEachRun([&](const WindowRun& run) { takeMaxima(run, floats(at[0]), floats(at[1])); });
  });
}

Arrays lowerMaxPoolSpread(const LowerContext& c) {
  return emitPooling(c, c.resultType().sizes(), [](const WindowWalk& walk, Operands at) {
    walk.accumulate(floats(at[2]),
                    [&](const WindowRun& run) { spreadMaxima(run, floats(at[0]), floats(at[1]), floats(at[2])); });
  });
}

Arrays lowerAvgPool(const LowerContext& c) {
  const Sizes& image = c.operand().sizes();
  return emitPooling(c, image, [weights = weightsOf(c, image)](const WindowWalk& walk, Operands at) {
    walk.forEachRun([&](const WindowRun& run) { takeAverages(run, floats(at[0]), weights.data(), floats(at[1])); });
  });
}

Arrays lowerAvgPoolSpread(const LowerContext& c) {
  const Sizes image = c.resultType().sizes();
  return emitPooling(c, image, [weights = weightsOf(c, image)](const WindowWalk& walk, Operands at) {
    walk.accumulate(floats(at[1]),
                    [&](const WindowRun& run) { spreadAverages(run, floats(at[0]), weights.data(), floats(at[1])); });
  });
}

}  // namespace dodiff::cpu
