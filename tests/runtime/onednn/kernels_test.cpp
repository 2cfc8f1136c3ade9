#include <fstream>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/cnn.h>
#include <dodiff/functions.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

const CompileOptions kOneDnn{.kernels = Kernels::oneDnn};

TEST_CASE_METHOD(Network, "grouped, strided and thin convolutions have kernels in all directions", "[onednn]") {
  const auto checkConv = [&](const Sizes& image, const Sizes& filters, const cnn::ConvConfig& config) {
    CAPTURE(image, filters);
    const SDVariable x = input(image);
    const SDVariable w = input(filters);
    const std::vector<SDVariable> outputs = withGradients(cnn::conv(x, w, {}, config), {x, w});
    check(outputs);
    CHECK_THAT(kernels(outputs, kOneDnn), ContainsSubstring("oneDNN") && !ContainsSubstring("reference"));
  };
  checkConv({2, 32, 14, 13}, {48, 8, 3, 3}, {.pads = {1}, .groups = 4});
  checkConv({2, 24, 15, 14}, {24, 1, 3, 3}, {.strides = {2}, .pads = {1}, .groups = 24});
  checkConv({2, 16, 40}, {2, 16, 5}, {.padding = cnn::Padding::same, .dilations = {2}});
  checkConv({1, 8, 6, 7, 8}, {16, 4, 3, 3, 3}, {.strides = {2}, .groups = 2});
}

// On Arm, oneDNN's convolution takes no such post-ops.
#ifdef __x86_64__
TEST_CASE_METHOD(Network, "oneDNN applies bounds as post-ops only if NaN may be lost", "[onednn]") {
  const auto channelsFirst = [&] { return permute(input({1, 8, 8, 32}), {0, 3, 1, 2}); };
  const SDVariable y = cnn::conv(channelsFirst(), weights({32, 16, 3, 3}), weights({32}), {.pads = {1}, .groups = 2});
  const SDVariable out = permute(clipByValue(nn::relu(y * weights({32, 1, 1}) + channelsFirst()), -1, 6), {0, 2, 3, 1});
  check({out});
  const Tensor withLoop = sd.outputSingle(feeds, out);
  const auto implementation = [&](bool strictNan) {
    CHECK(kernels({out}, {.strictNan = strictNan}) == "oneDNN");
    return sd.compile({out}).profile(feeds, 1)[0].implementation;
  };
  CHECK_THAT(implementation(true), ContainsSubstring("epilogue"));
  CHECK_THAT(implementation(false), !ContainsSubstring("epilogue"));
  CHECK_THAT(sd.outputSingle(feeds, out), CloseTo(withLoop));
}
#endif

TEST_CASE_METHOD(Network, "a matrix by a vector runs on oneDNN", "[onednn]") {
  const SDVariable out = mmul(input({300, 200}), weights({200, 1})) + weights({1});
  check({out});
  CHECK(kernels({out}, kOneDnn) == "oneDNN");
}

TEST_CASE_METHOD(Network, "the gradient of a narrow layer's weights runs as its transpose", "[onednn]") {
  const SDVariable gradient = mmul(transpose(input({300, 70})), stridedSlice(input({300, 12}), {1}, {11}, {1}, {1}));
  check({gradient});
  check({gradient + input({10})});
  CHECK(kernels({transpose(gradient), sum(gradient)}, kOneDnn) == "oneDNN loop");
}

TEST_CASE_METHOD(Network, "a batch of transposed matrices by vectors broadcasts the operands that follow", "[onednn]") {
  for (const Sizes& sizes : std::vector<Sizes>{{}, {50, 1}, {2, 1, 1}, {2, 50, 1}}) {
    CAPTURE(sizes);
    check({mmul(matrixTranspose(input({2, 300, 50})), input({2, 300, 1})) + input(sizes)});
  }
}

TEST_CASE_METHOD(Network, "one image is cut into rows for the threads", "[onednn]") {
  for (const cnn::ConvConfig& config : std::vector<cnn::ConvConfig>{{.pads = {1}, .groups = 2},
                                                                    {.strides = {2}, .pads = {2, 1, 0, 1}, .groups = 2},
                                                                    {.strides = {4}, .groups = 2}}) {
    const SDVariable x = input({1, 32, 46, 40});
    const SDVariable w = input({32, 16, 3, 3});
    const std::vector<SDVariable> outputs = withGradients(cnn::conv(x, w, weights({32}), config), {x, w});
    check(outputs);
    sd.setCompileOptions({.threads = 3, .kernels = Kernels::oneDnn});
    for (const KernelProfile& kernel : sd.compile(outputs).profile(feeds, 1)) {
      if (kernel.flops > 0)
        CHECK_THAT(kernel.implementation, ContainsSubstring("oneDNN") && ContainsSubstring("3 threads"));
    }
  }
}

TEST_CASE_METHOD(Network, "a stride far beyond the image costs neither time nor memory", "[onednn]") {
  const SDVariable x = input({1, 32, 9, 9});
  const SDVariable w = input({32, 16, 3, 3});
  check(withGradients(cnn::conv(x, w, {}, {.strides = {1 << 22}, .pads = {1 << 22}, .groups = 2}), {x, w}));
}

TEST_CASE_METHOD(Network, "1x1 convolutions run as matmuls in all directions", "[onednn]") {
  const SDVariable x = input({2, 70, 9, 11});
  const SDVariable w = input({50, 70, 1, 1});
  const std::vector<SDVariable> outputs = withGradients(cnn::conv(x, w, input({50})), {x, w});
  check(outputs);
  sd.setCompileOptions(kOneDnn);
  for (const KernelProfile& kernel : sd.compile(outputs).profile(feeds, 1)) {
    if (kernel.flops > 0) CHECK_THAT(kernel.implementation, ContainsSubstring("oneDNN") && !ContainsSubstring("conv"));
  }
}

TEST_CASE_METHOD(Network, "both operands of a matmul may be broadcast along the batch", "[onednn]") {
  check({mmul(input({20, 30}), broadcastTo(input({30, 40}), {3, 30, 40})),
         mmul(broadcastTo(input({2, 1, 20, 30}), {2, 3, 20, 30}), input({30, 40}))});
}

TEST_CASE_METHOD(Network, "a block of one row of a transposed matrix has a fast kernel too", "[onednn]") {
  const SDVariable out = mmul(transpose(input({50'000, 3})), input({50'000, 16}));
  check({out});
  sd.setCompileOptions({.threads = 2, .kernels = Kernels::oneDnn});
  CHECK_THAT(sd.compile({out}).profile(feeds, 1)[0].implementation,
             ContainsSubstring("2 threads") && !ContainsSubstring("ref"));
}

TEST_CASE("the machine code of a model is freed with it", "[onednn]") {
  const auto bytesOfGeneratedCode = [] {
    size_t bytes = 0;
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      const bool isAnonymous = line.find_first_of("/[") == std::string::npos;
      if (!isAnonymous || line[line.find(' ') + 3] != 'x') continue;
      bytes += std::stoul(line.substr(line.find('-') + 1), nullptr, 16) - std::stoul(line, nullptr, 16);
    }
    return bytes;
  };
  const auto runModel = [&](int64_t size) {
    Network model;
    const SDVariable features = cnn::conv(model.input({1, 8, size, size}), model.weights({16, 8, 3, 3}));
    model.sd.setCompileOptions(kOneDnn);
    model.sd.outputSingle(model.feeds, tanh(mmul(features, model.weights({size - 2, 30})) + size));
    return bytesOfGeneratedCode();
  };
  // The first model also makes the code that oneDNN keeps once for the process.
  runModel(20);
  const size_t before = bytesOfGeneratedCode();
  CHECK(runModel(31) > before);
  CHECK(bytesOfGeneratedCode() == before);
}
