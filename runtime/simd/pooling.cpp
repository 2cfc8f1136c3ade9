#include "runtime/simd/pooling.h"

#include "ops/pooling.h"
#include "runtime/kernels/images.h"
#include "runtime/simd/sliding.h"

namespace dodiff::simd {
namespace {

using Operands = std::span<std::byte* const>;

/// Emits `run(slider, operands)` on the node's floating-point operands.
Arrays emitPooling(const LowerContext& c, const Sizes& image, const std::function<void(const Slider&, Operands)>& run) {
  Scheduler& scheduler = c.scheduler();
  Arrays inputs;
  for (const Array& operand : c.operands()) {
    if (operand.dtype == DType::f32) inputs.push_back(channelsLast(scheduler, operand));
  }
  const Slider slider(image[0], image[1], poolingWindow(c, image), scheduler.threads());
  const Array result = scheduler.allocate(DType::f32, channelsLast(c.resultType().sizes()));
  scheduler.emit({.implementation = implementationName("pooling", slider.threads()),
                  .instantiate = stateless([slider, run](Operands at, std::byte*) { run(slider, at); })},
                 inputs, {result});
  return {result};
}

std::vector<float> weightsOf(const LowerContext& c, const Sizes& image) {
  const std::vector<double> weights = averagingWeights(c, poolingWindow(c, image));
  return {weights.begin(), weights.end()};
}

}  // namespace

Arrays lowerMaxPool(const LowerContext& c) {
  return emitPooling(c, c.operand().sizes(), [](const Slider& slider, Operands at) {
    slider.forEachSweep([&](const Sweep& sweep) { takeMaxima(sweep, floats(at[0]), floats(at[1])); });
  });
}

Arrays lowerMaxPoolSpread(const LowerContext& c) {
  return emitPooling(c, c.resultType().sizes(), [](const Slider& slider, Operands at) {
    slider.accumulate(floats(at[2]),
                      [&](const Sweep& sweep) { spreadMaxima(sweep, floats(at[0]), floats(at[1]), floats(at[2])); });
  });
}

Arrays lowerAvgPool(const LowerContext& c) {
  const Sizes& image = c.operand().sizes();
  return emitPooling(c, image, [weights = weightsOf(c, image)](const Slider& slider, Operands at) {
    slider.forEachSweep([&](const Sweep& sweep) { takeAverages(sweep, floats(at[0]), weights.data(), floats(at[1])); });
  });
}

Arrays lowerAvgPoolSpread(const LowerContext& c) {
  const Sizes image = c.resultType().sizes();
  return emitPooling(c, image, [weights = weightsOf(c, image)](const Slider& slider, Operands at) {
    slider.accumulate(floats(at[1]),
                      [&](const Sweep& sweep) { spreadAverages(sweep, floats(at[0]), weights.data(), floats(at[1])); });
  });
}

}  // namespace dodiff::simd
