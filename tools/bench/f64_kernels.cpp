// Matmuls, convolutions and attention in f64, which always run on our kernels.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

using Values = std::vector<SDVariable>;

/// Prints the time of `build` on random operands of these sizes, and the rate of its heaviest kernel's flops.
void addRow(std::string_view name, const std::vector<Sizes>& sizes,
            const std::function<SDVariable(const Values&)>& build) {
  constexpr double kSeconds = 0.1;
  SameDiff sd;
  TensorMap feeds;
  Values operands;
  for (const Sizes& each : sizes) {
    const std::string input = fmt::format("x{}", operands.size());
    feeds[input] = init::normal(0, 1)(each, operands.size()).castTo(DType::f64);
    operands.push_back(sd.placeHolder(input, DType::f64, Shape(each.begin(), each.end())));
  }
  Call call(sd, {build(operands)}, feeds);
  const double seconds = race({std::ref(call)}, kSeconds)[0].median;
  fmt::println("  {:60} {:10.2f} us {:7.1f} GFLOP/s", fmt::format("{} {} {}", name, sizes[0], sizes[1]), seconds * 1e6,
               call.heaviestKernel().flops / seconds / 1e9);
  call.showProfile();
}

const Benchmark kMatmuls("f64-matmul", [] {
  const std::vector<std::vector<Sizes>> products = {
      {{1024, 1024}, {1024, 1024}}, {{512, 256}, {256, 256}},      {{320, 64}, {64, 64}},
      {{8, 40, 64}, {64, 12}},      {{96, 64}, {64, 4}},           {{96, 4}, {4, 64}},
      {{1, 96}, {96, 64}},          {{600, 600}, {600, 1}},        {{64, 64}, {96, 64, 1}},
      {{2048, 3, 3}, {2048, 3, 3}}, {{256, 16, 16}, {256, 16, 16}}};
  for (const std::vector<Sizes>& sizes : products)
    addRow("matmul", sizes, [](const Values& x) { return mmul(x[0], x[1]); });
});

const Benchmark kConvolutions("f64-convolution", [] {
  // Images come and go with their channels last, as they do between the layers of a model.
  const auto conv = [](int64_t batch, int64_t side, int64_t channels, int64_t groups) {
    const Sizes image = {batch, side, side, channels};
    const std::vector<Sizes> sizes = {image, {channels, channels / groups, 3, 3}, image};
    const auto forward = [&](const Values& x) {
      return permute(cnn::conv(permute(x[0], {0, 3, 1, 2}), x[1], {}, {.pads = {1}, .groups = groups}), {0, 2, 3, 1});
    };
    addRow("forward", sizes, forward);
    addRow("bwd-data", sizes, [&](const Values& x) { return gradients(forward(x) * x[2], {x[0]})[0]; });
    addRow("bwd-weights", sizes, [&](const Values& x) { return gradients(forward(x) * x[2], {x[1]})[0]; });
  };
  conv(8, 32, 64, 1);
  conv(4, 28, 128, 4);
  conv(4, 28, 96, 96);
  conv(1, 128, 1, 1);
});

const Benchmark kAttention("f64-attention", [] {
  for (const Sizes& heads : {Sizes{8, 4, 64, 32}, {1, 12, 384, 64}, {1, 8, 2048, 64}}) {
    addRow("attention", {heads, heads, heads},
           [](const Values& x) { return nn::dotProductAttention(x[0], x[1], x[2]); });
  }
});

}  // namespace
}  // namespace dodiff::bench
