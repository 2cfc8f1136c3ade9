#include "runtime/cpu/window/pooling.h"

#include "ops/nn/pooling.h"
#include "runtime/cpu/window/window_walk.h"
#include "runtime/kernel_support/images.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

/// Emits `pool(walk, operands)` on the node's images.
template <class Real>
Arrays emitPooling(const LowerContext& c, const Sizes& image,
                   const std::function<void(const WindowWalk<Real>&, Operands)>& pool) {
  FragmentBuilder& builder = c.builder();
  Arrays inputs;
  for (const Array& operand : c.operands()) {
    if (operand.dtype == c.dtype()) inputs.push_back(channelsLast(builder, operand));
  }
  const WindowWalk<Real> walk(image[0], image[1], poolingWindow(c, image), builder.threads());
  const Array result = builder.allocate(c.dtype(), channelsLast(c.resultSizes()));
  builder.emit({.implementation = implementationName(c.node().kernel, walk.threads()),
                .launch = [walk, pool](Operands at, std::byte*) { pool(walk, at); }},
               inputs, {result});
  return {result};
}

template <class Real>
std::vector<Real> weightsOf(const LowerContext& c, const Sizes& image) {
  const std::vector<double> weights = averagingWeights(c, poolingWindow(c, image));
  return {weights.begin(), weights.end()};
}

}  // namespace

Arrays lowerMaxPool(const LowerContext& c) {
  return withReal(c.dtype(), [&]<class Real> {
    return emitPooling<Real>(c, c.operand().sizes(), [](const WindowWalk<Real>& walk, Operands at) {
      walk.forEachRun([&](const WindowRun& run) { maxPoolForward(run, reals<Real>(at[0]), reals<Real>(at[1])); });
    });
  });
}

Arrays lowerMaxPoolOfBytes(const LowerContext& c) {
  return emitPooling<float>(
      c, c.operand().sizes(), [areSigned = c.dtype() == DType::i8](const WindowWalk<float>& walk, Operands at) {
        walk.forEachRun([&](const WindowRun& run) { maxPoolOfBytes(run, at[0], areSigned, at[1]); });
      });
}

Arrays lowerMaxPoolBackward(const LowerContext& c) {
  return withReal(c.dtype(), [&]<class Real> {
    return emitPooling<Real>(c, c.resultSizes(), [](const WindowWalk<Real>& walk, Operands at) {
      walk.accumulate(reals<Real>(at[2]), [&](const WindowRun& run) {
        maxPoolBackward(run, reals<Real>(at[0]), reals<Real>(at[1]), reals<Real>(at[2]));
      });
    });
  });
}

Arrays lowerAvgPool(const LowerContext& c) {
  const Sizes& image = c.operand().sizes();
  return withReal(c.dtype(), [&]<class Real> {
    return emitPooling<Real>(c, image,
                             [weights = weightsOf<Real>(c, image)](const WindowWalk<Real>& walk, Operands at) {
                               walk.forEachRun([&](const WindowRun& run) {
                                 avgPoolForward(run, reals<Real>(at[0]), weights.data(), reals<Real>(at[1]));
                               });
                             });
  });
}

Arrays lowerAvgPoolBackward(const LowerContext& c) {
  const Sizes& image = c.resultSizes();
  return withReal(c.dtype(), [&]<class Real> {
    return emitPooling<Real>(c, image,
                             [weights = weightsOf<Real>(c, image)](const WindowWalk<Real>& walk, Operands at) {
                               walk.accumulate(reals<Real>(at[1]), [&](const WindowRun& run) {
                                 avgPoolBackward(run, reals<Real>(at[0]), weights.data(), reals<Real>(at[1]));
                               });
                             });
  });
}

}  // namespace dodiff::cpu
