#include <dodiff/dodiff.h>

#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

const CompileOptions kOneDnn{.kernels = Kernels::oneDnn};
const CompileOptions kOwn{.kernels = Kernels::own};

}  // namespace

TEST_CASE_METHOD(Network, "the option forces either side, wherever it can run", "[kernel-table]") {
  const auto heaviest = [&](const SDVariable& output, const CompileOptions& options) {
    sd.setCompileOptions(options);
    return std::ranges::max(sd.compile({output}).profile(feeds, 1), {}, &KernelProfile::flops).implementation;
  };
  const SDVariable image = input({1, 32, 20, 20});
  for (const SDVariable& output : {mmul(input({2, 3}), input({3, 2})), mmul(input({200, 300}), weights({300, 400})),
                                   cnn::conv(image, weights({32, 32, 3, 3})), cnn::conv(image, weights({2, 32, 5, 5})),
                                   cnn::conv(image, weights({32, 1, 3, 3}), {}, {.groups = 32})}) {
    CHECK_THAT(heaviest(output, kOneDnn), ContainsSubstring("oneDNN"));
    CHECK_THAT(heaviest(output, kOwn), !ContainsSubstring("oneDNN") && !ContainsSubstring("reference"));
  }
  // We have no kernel for small groups, and oneDNN cannot crop.
  CHECK_THAT(heaviest(cnn::conv(image, weights({32, 4, 3, 3}), {}, {.groups = 8}), kOwn), ContainsSubstring("oneDNN"));
  CHECK_THAT(heaviest(cnn::conv(image, weights({32, 32, 5, 5}), {}, {.pads = {-1}}), kOneDnn),
             ContainsSubstring("GEMM"));
}

TEST_CASE_METHOD(Network, "the choice is recorded on the node, also inside a fused one", "[kernel-table]") {
  sd.setOutputs({nn::gelu(mmul(input({20, 30}), weights({30, 40})))});
  for (const DumpStage stage : {DumpStage::optimized, DumpStage::plan}) {
    sd.setCompileOptions(kOneDnn);
    CHECK_THAT(sd.dump({.stage = stage}), ContainsSubstring("kernel: oneDNN matmul"));
    sd.setCompileOptions(kOwn);
    CHECK_THAT(sd.dump({.stage = stage}), ContainsSubstring("kernel: GEMM"));
  }
}

TEST_CASE_METHOD(Network, "the gradient of large depthwise filters never runs on a general kernel", "[kernel-table]") {
  for (const int64_t side : {3, 5, 7}) {
    const SDVariable w = weights({24, 1, side, side});
    const SDVariable y = cnn::conv(input({3, 24, 4, 6}), w, {}, {.pads = {side / 2}, .groups = 24});
    const SDVariable gradient = withGradients(y, {w})[1];
    check({gradient});
    sd.setCompileOptions({});
    const auto profile = sd.compile({gradient}).profile(feeds, 1);
    CHECK_THAT(std::ranges::max(profile, {}, &KernelProfile::flops).implementation,
               ContainsSubstring("depthwise") || ContainsSubstring("dw"));
  }
}
