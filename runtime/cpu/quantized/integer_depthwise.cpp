#include "runtime/cpu/quantized/integer_depthwise.h"

#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "runtime/cpu/window/window_walk.h"
#include "runtime/kernel_support/images.h"

namespace dodiff::cpu {
namespace {

using Operands = std::span<std::byte* const>;

int numberIn(std::byte byte, DType dtype) {
  return dtype == DType::i8 ? std::to_integer<int8_t>(byte) : std::to_integer<uint8_t>(byte);
}

/// The weights less their zero points, as f32 [taps, channels].
Array centredWeights(const LowerContext& c) {
  FragmentBuilder& builder = c.builder();
  const int64_t channels = c.operand(1).sizes()[0];
  const int64_t taps = elementCount(c.operand(1).sizes()) / channels;
  const int64_t zeroStep = elementCount(c.operand(3).sizes()) > 1 ? 1 : 0;
  const auto launch = [=, dtype = c.dtype(1)](Operands at, std::byte*) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int zero = numberIn(at[1][channel * zeroStep], dtype);
      for (int64_t tap = 0; tap < taps; ++tap)
        floats(at[2])[(tap * channels) + channel] =
            static_cast<float>(numberIn(at[0][(channel * taps) + tap], dtype) - zero);
    }
  };
  const Array centred = builder.allocate(DType::f32, Layout::rowMajor({taps, channels}));
  builder.emit({.implementation = "pack", .launch = launch, .signature = [] { return "centred taps"; }},
               {builder.rowMajor(c.operand(1)), builder.rowMajor(c.operand(3))}, {centred});
  return centred;
}

}  // namespace

bool suitsIntegerDepthwise(const Graph& graph, const Node& node) {
  const Sizes weights = graph.type(node.inputs[1]).sizes();
  const auto groups = node.attributes.get<int64_t>("groups");
  return weights[0] == groups && weights[1] == 1 && elementCount(weights) <= kExactTerms * groups &&
         node.attributes.get<DType>("to") == DType::f32;
}

Arrays lowerIntegerDepthwise(const LowerContext& c, const EpilogueOps& ops) {
  const Convolution sizes = Convolution::of(c);
  const Array image = channelsLast(c.builder(), c.operand());
  const Array weights = centredWeights(c);
  const WindowWalk<float> walk(sizes.batch, sizes.groups, sizes.window, c.builder().threads());
  const auto launch = [walk, dtype = c.dtype()](Operands at, const Destination& result, std::byte*) {
    const ByteImage bytes{at[0], dtype == DType::i8, numberIn(*at[1], dtype)};
    walk.fill(result, [&](const WindowRun& run, float* results) {
      convolveDepthwiseBytes(run, bytes, floats(at[2]), result.postOps, results);
    });
  };
  const Epilogue epilogue(c.builder(), ops, channelsLast(c.resultSizes()));
  return epilogue.emit({.implementation = implementationName("integer depthwise", walk.threads()),
                        .launch = epilogue.launchOf(launch),
                        .flops = sizes.flops()},
                       {image, c.operand(2), weights});
}

}  // namespace dodiff::cpu
