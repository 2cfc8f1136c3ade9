// What `CompileOptions::mixedPrecision` gains. On a processor without bf16 instructions it changes nothing.

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr int kLayers = 4;

using Layer = SDVariable (*)(const SDVariable& x, const SDVariable& weights);

void compare(const std::string& name, Layer layer, const Sizes& input, const Sizes& weights) {
  SameDiff sd;
  TensorMap feeds;
  SDVariable x = randomInput(sd, feeds, "x", input);
  for (int i = 0; i < kLayers; ++i)
    x = nn::relu(layer(x, sd.var(fmt::format("w{}", i), DType::f32, weights, init::xavier())));
  const std::vector<SDVariable> slopes = gradients(sum(x * x), sd.trainableVariables());
  for (const bool isBackward : {false, true}) {
    const std::vector<SDVariable> outputs = isBackward ? slopes : std::vector{x};
    sd.setCompileOptions({});
    Call plain(sd, outputs, feeds);
    sd.setCompileOptions({.mixedPrecision = true});
    Call mixed(sd, outputs, feeds);
    const std::vector<Timing> times = race({std::ref(plain), std::ref(mixed)}, 1);
    report(name + (isBackward ? ", gradients" : ", forward"), times[1]);
    report("f32 over that", times[0].median / times[1].median);
    mixed.showProfile();
  }
}

const Benchmark kMixedPrecision("mixed-precision", [] {
  const Layer dense = [](const SDVariable& x, const SDVariable& w) { return mmul(x, w); };
  const Layer conv = [](const SDVariable& x, const SDVariable& w) {
    return cnn::conv2d(x, w, {}, {.padding = cnn::Padding::same});
  };
  compare("dense layers", dense, {512, 1024}, {1024, 1024});
  compare("1x1 convolutions", conv, {8, 256, 28, 28}, {256, 256, 1, 1});
  compare("3x3 convolutions", conv, {8, 128, 28, 28}, {128, 128, 3, 3});
});

}  // namespace
}  // namespace dodiff::bench
