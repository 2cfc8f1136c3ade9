#include "tests/support/threads.h"

#include <atomic>
#include <thread>

#include <dodiff/dodiff.h>

#include "graph/tensor/convert.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

/// It has a kernel of each kind, large enough for four threads.
struct Busy : Network {
  Busy() {
    SDVariable image = cnn::conv(input({3, 32, 24, 24}), weights({32, 32, 3, 3}) / 16, {}, {.pads = {1}});
    // Such small groups run on oneDNN on any processor.
    image = cnn::conv(nn::relu(image), weights({32, 4, 3, 3}) / 8, {}, {.pads = {1}, .groups = 8});
    image = cnn::conv(image, weights({32, 1, 3, 3}), {}, {.pads = {1}, .groups = 32});
    const SDVariable rows = reshape(cnn::maxPooling(image, {.kernel = {2}}), {3, 72, 64});
    const SDVariable tokens = nn::layerNorm(rows, weights({64}), weights({64}));
    const SDVariable mixed = nn::multiHeadAttention(tokens, tokens, tokens, 2);
    loss = mean(square(mmul(tanh(mmul(cumsum(mixed, 1), weights({64, 1024}) / 64)), weights({1024, 2}))));
    outputs = gradients(loss, sd.trainableVariables());
    outputs.push_back(loss);
    sd.setCompileOptions({.threads = 4});
  }

  SDVariable loss;
  std::vector<SDVariable> outputs;
};

bool haveSameBits(const TensorMap& a, const TensorMap& b) {
  return std::ranges::equal(std::views::values(a), std::views::values(b), identical);
}

}  // namespace

TEST_CASE_METHOD(Busy, "all chunks on one thread give the same bits as on several", "[threads]") {
  const Executable executable = sd.compile(outputs);
  const std::string kernels = toString(executable.profile(feeds, 1));
  CHECK_THAT(kernels, ContainsSubstring("oneDNN") && ContainsSubstring("Winograd") && ContainsSubstring("4 threads"));
  TensorMap alone;
  onOneThread([&] { alone = sd.compile(outputs).run(feeds); });
  for (int round = 0; round < 3; ++round) CHECK(haveSameBits(executable.run(feeds), alone));
}

TEST_CASE("training on one thread gives the same bits as on several", "[threads]") {
  const auto trained = [] {
    Busy model;
    model.sd.setLossVariables({model.loss});
    for (int step = 0; step < 2; ++step) model.sd.fitBatch(model.feeds);
    return model.sd.output({}, model.sd.trainableVariables());
  };
  TensorMap alone;
  onOneThread([&] { alone = trained(); });
  CHECK(haveSameBits(trained(), alone));
}

TEST_CASE_METHOD(Busy, "threads that share an executable compete for the workers, and get the same bits", "[threads]") {
  const TensorMap expected = sd.compile(outputs).run(feeds);
  const Executable shared = sd.compile(outputs);
  std::atomic<int> agreeing = 0;
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 3; ++caller) {
    callers.emplace_back([&] {
      for (int round = 0; round < 3; ++round) agreeing += haveSameBits(shared.run(feeds), expected) ? 1 : 0;
    });
  }
  callers.clear();
  CHECK(agreeing == 9);
}

TEST_CASE_METHOD(Network, "matmuls flush denormals, and the ops around them do not", "[threads]") {
  sd.setCompileOptions({.threads = 2});
  const SDVariable tiny = input(Tensor::full(DType::f32, {512, 512}, 1e-40));
  for (const int64_t columns : {1, 64}) {
    const SDVariable product = mmul(tiny, input(Tensor::full(DType::f32, {512, columns}, 1)));
    const SDVariable doubled = tiny * (sum(product) + 2);
    const TensorMap results = sd.output(feeds, {product, doubled});
    CHECK_THAT(results.at(product.name()), equalTo(Tensor::zeros(DType::f32, {512, columns})));
    CHECK_THAT(results.at(doubled.name()), equalTo(Tensor::full(DType::f32, {512, 512}, 2 * 1e-40F)));
  }
}
