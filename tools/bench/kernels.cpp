// Races oneDNN's kernels against ours, on the matmuls and convolutions of real models. The rules that choose between
// the two, in runtime/lower/own_or_onednn.cpp, follow from these figures.

#include <cmath>

#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

/// In inference the weights are packed once, and a convolution is followed by a bias and a ReLU. In the three passes of
/// training they change with each call.
enum class Pass : uint8_t { inference, forward, backwardData, backwardWeights };
constexpr std::array kPassNames = {"infer", "forward", "bwd-data", "bwd-weights"};
const std::vector<Pass> kInference = {Pass::inference};
const std::vector<Pass> kTraining = {Pass::forward, Pass::backwardData, Pass::backwardWeights};

using Layer = std::function<SDVariable(const SDVariable& x, const SDVariable& weights)>;

/// Adds up, over a table, how much slower the automatic choice is than the faster side.
class Scoreboard {
 public:
  Scoreboard() { fmt::println("  {:56} {:>8} {:>8} {:>6}  chosen", "GFLOP/s", "oneDNN", "own", "ratio"); }

  void add(const std::string& label, const Sizes& x, const Sizes& weights, const Layer& layer,
           const std::vector<Pass>& passes) {
    for (const Pass pass : passes)
      addRow(fmt::format("{} {}", label, kPassNames.at(static_cast<size_t>(pass))), x, weights, layer, pass);
  }

  void finish() const { report("chosen over the faster side, geometric mean", std::exp(logLoss_ / rows_)); }

 private:
  void addRow(const std::string& label, const Sizes& xSizes, const Sizes& weightSizes, const Layer& layer, Pass pass) {
    SameDiff sd;
    TensorMap feeds;
    const SDVariable x = randomInput(sd, feeds, "x", xSizes);
    const SDVariable w = pass == Pass::inference ? sd.var("w", init::normal(0, 1)(weightSizes, 7).castTo(DType::f32))
                                                 : randomInput(sd, feeds, "w", weightSizes);
    SDVariable output = layer(x, w);
    if (pass == Pass::inference && xSizes.size() == 4)
      output = nn::relu(output + randomInput(sd, feeds, "bias", {weightSizes[0]}));
    if (pass >= Pass::backwardData) {
      Sizes sizes;
      for (const Dim& size : output.getShape()) sizes.push_back(size.number());
      output = gradients(output * randomInput(sd, feeds, "dy", sizes), {pass == Pass::backwardData ? x : w})[0];
    }
    const auto callWith = [&](Kernels kernels) {
      sd.setCompileOptions({.kernels = kernels});
      return Call(sd, {output}, feeds);
    };
    Call oneDnn = callWith(Kernels::oneDnn);
    Call own = callWith(Kernels::own);
    const KernelProfile chosen = callWith(Kernels::automatic).heaviestKernel();
    const std::vector<Timing> times = race({std::ref(oneDnn), std::ref(own)}, kSecondsForEach);

    const double ratio = times[0].median / times[1].median;
    logLoss_ += std::log(std::max(chosen.implementation.starts_with("oneDNN") ? ratio : 1 / ratio, 1.0));
    ++rows_;
    fmt::println("  {:56} {:8.1f} {:8.1f} {:6.2f}  {}", label, chosen.flops / times[0].median / 1e9,
                 chosen.flops / times[1].median / 1e9, ratio, chosen.implementation);
    oneDnn.showProfile();
    own.showProfile();
  }

  static constexpr double kSecondsForEach = 0.1;

  double logLoss_ = 0;
  int rows_ = 0;
};

const Benchmark kMatmuls("kernels-matmul", [] {
  Scoreboard board;
  // The weights are [N, K], as PyTorch keeps them.
  const auto dense = [&](std::string_view model, int64_t m, int64_t k, int64_t n, const std::vector<Pass>& passes) {
    board.add(
        fmt::format("{} {}x{}x{}", model, m, k, n), {m, k}, {n, k},
        [](const SDVariable& x, const SDVariable& w) { return mmul(x, transpose(w)); }, passes);
  };
  const auto batched = [&](std::string_view model, int64_t batch, int64_t m, int64_t k, int64_t n) {
    board.add(
        fmt::format("{} {} of {}x{}x{}", model, batch, m, k, n), {batch, m, k}, {batch, k, n},
        [](const SDVariable& a, const SDVariable& b) { return mmul(a, b); }, kTraining);
  };
  for (const int64_t tokens : {1, 4, 16, 128}) {
    dense("MiniLM", tokens, 384, 384, kInference);
    dense("MiniLM", tokens, 384, 1536, kInference);
    dense("BERT", tokens, 3072, 768, kInference);
  }
  dense("ViT", 197, 768, 2304, kInference);
  dense("SmolLM2 head", 1, 576, 49152, kInference);
  dense("LSTM step", 32, 256, 1024, kInference);
  dense("controller", 1, 64, 64, kInference);
  dense("value head", 512, 256, 1, kInference);
  dense("small MLP", 32, 64, 128, kTraining);
  dense("MLP", 128, 784, 512, kTraining);
  dense("MLP", 128, 512, 256, kTraining);
  dense("classifier", 128, 256, 10, kTraining);
  dense("encoder", 512, 256, 256, kTraining);
  dense("encoder", 512, 256, 1024, kTraining);
  dense("encoder", 512, 1024, 256, kTraining);
  dense("LoRA", 384, 576, 8, kTraining);
  dense("graph net", 10000, 64, 64, kTraining);
  dense("PINN", 4096, 3, 64, kTraining);
  batched("attention", 32, 64, 64, 64);
  batched("attention", 12, 384, 384, 64);
  batched("rotations", 2048, 3, 3, 3);
  board.finish();
});

const Benchmark kConvolutions("kernels-convolution", [] {
  struct Conv {
    int64_t batch, side, channels, filters, kernel;
    int64_t stride = 1;
    int64_t groups = 1;
  };
  Scoreboard board;
  // Images come and go with their channels last, as they do between the layers of a model.
  const auto conv = [&](std::string_view model, const Conv& c, const std::vector<Pass>& passes) {
    const cnn::ConvConfig config{.strides = {c.stride}, .pads = {c.kernel / 2}, .groups = c.groups};
    const auto layer = [&](const SDVariable& x, const SDVariable& w) {
      return permute(cnn::conv(permute(x, {0, 3, 1, 2}), w, {}, config), {0, 2, 3, 1});
    };
    board.add(fmt::format("{} {}x{}^2 {}>{} {}x{}/{}{}", model, c.batch, c.side, c.channels, c.filters, c.kernel,
                          c.kernel, c.stride, c.groups > 1 ? " depthwise" : ""),
              {c.batch, c.side, c.side, c.channels}, {c.filters, c.channels / c.groups, c.kernel, c.kernel}, layer,
              passes);
  };
  for (const Conv& c : std::vector<Conv>{{1, 224, 3, 64, 7, 2},
                                         {1, 56, 64, 64, 3},
                                         {1, 56, 64, 256, 1},
                                         {1, 56, 256, 64, 1},
                                         {1, 56, 128, 128, 3, 2},
                                         {1, 56, 256, 512, 1, 2},
                                         {1, 28, 128, 512, 1},
                                         {1, 14, 256, 256, 3},
                                         {1, 14, 1024, 256, 1},
                                         {1, 14, 512, 512, 3, 2},
                                         {1, 14, 1024, 2048, 1, 2},
                                         {1, 7, 512, 512, 3},
                                         {1, 7, 512, 2048, 1}}) {
    conv("ResNet-50", c, kInference);
  }
  for (const Conv& c : std::vector<Conv>{{1, 224, 3, 32, 3, 2},
                                         {1, 112, 16, 96, 1},
                                         {1, 56, 144, 24, 1},
                                         {1, 14, 64, 384, 1},
                                         {1, 7, 960, 160, 1},
                                         {1, 112, 96, 96, 3, 2, 96},
                                         {1, 56, 144, 144, 3, 1, 144},
                                         {1, 14, 384, 384, 3, 1, 384}}) {
    conv("MobileNet", c, kInference);
  }
  conv("ConvNeXt", {1, 28, 192, 192, 7, 1, 192}, kInference);
  conv("ViT patches", {1, 224, 3, 768, 15, 16}, kInference);
  conv("U-Net head", {4, 96, 32, 2, 3}, kInference);
  for (const Conv& c : std::vector<Conv>{{8, 128, 3, 64, 7, 2},
                                         {8, 32, 64, 64, 3},
                                         {8, 32, 64, 128, 3, 2},
                                         {8, 8, 256, 256, 3},
                                         {8, 4, 512, 512, 3}}) {
    conv("ResNet-18", c, kTraining);
  }
  conv("U-Net", {4, 96, 48, 16, 3}, kTraining);
  conv("LeNet", {64, 28, 1, 32, 3}, kTraining);
  conv("LeNet", {64, 14, 32, 64, 3}, kTraining);
  conv("MobileNet", {16, 16, 40, 240, 1}, kTraining);
  conv("MobileNet", {16, 8, 240, 240, 5, 1, 240}, kTraining);
  board.finish();
});

}  // namespace
}  // namespace dodiff::bench
