// One row times a large matrix is bound by reading the weights. This shows how near each format comes to that bound.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

/// Even at 4 bits the weights are several times as large as a processor's caches.
constexpr int64_t kWidth = 2048;
constexpr int64_t kLayers = 64;

struct Format {
  std::string name;
  DType stored = DType::f32;
  std::optional<QuantizeOptions> quantization{};
};

void compare(const Format& format, Call& reading, double bytesRead) {
  SameDiff sd;
  TensorMap feeds;
  SDVariable x = randomInput(sd, feeds, "x", {1, kWidth});
  const Tensor weights = init::xavier()({kWidth, kWidth}, 0);
  for (int64_t layer = 0; layer < kLayers; ++layer)
    x = mmul(x, castTo(sd.var(fmt::format("w{}", layer), weights.castTo(format.stored)), DType::f32));
  sd.setOutputs({x.rename("y")});
  const size_t bytes = format.quantization ? sd.quantize(*format.quantization).bytesAfter
                                           : kLayers * kWidth * kWidth * byteSize(format.stored);
  Call layers(sd, sd.outputs(), feeds);
  const std::vector<Timing> times = race({std::ref(layers), std::ref(reading)}, 1);
  const double rate = static_cast<double>(bytes) / times[0].median;
  report(format.name, times[0]);
  report("GB/s", rate / 1e9);
  report("over that of a sum", rate / (bytesRead / times[1].median));
}

const Benchmark kWeightBandwidth("weight-bandwidth", [] {
  SameDiff sd;
  const Tensor array = Tensor::ones(DType::f32, {kLayers, kWidth, kWidth / 4});
  Call reading(sd, {sum(sd.placeHolder("array", DType::f32, {kLayers, kWidth, kWidth / 4}))}, {{"array", array}});
  const std::vector<Format> formats = {
      {"f32"},
      {"f16", DType::f16},
      {"int8 blocks", DType::f32, {{.scheme = Quantization::int8Weights}}},
      {"int4 blocks", DType::f32, {{.scheme = Quantization::int4Weights}}},
      {"int4 blocks, rounded inputs", DType::f32, {{.scheme = Quantization::int4Weights, .roundInputs = true}}}};
  for (const Format& format : formats) compare(format, reading, static_cast<double>(array.size() * sizeof(float)));
});

}  // namespace
}  // namespace dodiff::bench
