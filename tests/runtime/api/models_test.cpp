// The plans for the kinds of models that people time.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "passes/specialize/bind_context.h"
#include "runtime/exec/graph_executor.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Models : Network {
  SDVariable convolved(const SDVariable& x, int64_t filters, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
    const SDVariable w = weights({filters, x.getShape()[1].number() / groups, kernel, kernel});
    const SDVariable y =
        cnn::conv2d(x, w, {}, {.strides = {stride, stride}, .padding = cnn::Padding::same, .groups = groups});
    const SDVariable statistics = sd.constant(Tensor::ones(DType::f32, {filters}));
    return nn::batchNorm(y, weights({filters}), weights({filters}), statistics, statistics);
  }

  SDVariable dense(const SDVariable& x, int64_t width) {
    return nn::linear(x, weights({x.getShape().back().number(), width}), weights({width}));
  }

  SDVariable residual() {
    SDVariable x = nn::relu(convolved(input({4, 3, 64, 64}), 32, 7, 2));
    x = cnn::maxPooling2d(x, {.kernel = {3, 3}, .strides = {2, 2}, .padding = cnn::Padding::same});
    x = nn::relu(x + convolved(nn::relu(convolved(x, 32, 3)), 32, 3));
    x = nn::relu(convolved(x, 64, 1, 2) + convolved(nn::relu(convolved(x, 64, 3, 2)), 64, 3));
    return dense(mean(x, {2, 3}), 10);
  }

  SDVariable mobile() {
    SDVariable x = convolved(input({1, 3, 64, 64}), 16, 3, 2);
    for (const int64_t stride : {2, 1}) {
      x = convolved(clipByValue(convolved(clipByValue(convolved(x, 96, 1), 0, 6), 96, 3, stride, 96), 0, 6), 24, 1);
    }
    return dense(mean(x, {2, 3}), 100);
  }

  SDVariable encoder() {
    SDVariable x = input({4, 32, 64});
    const auto normed = [&](const SDVariable& y) { return nn::layerNorm(y, weights({64}), weights({64})); };
    for (int layer = 0; layer < 2; ++layer) {
      x = normed(x + dense(nn::multiHeadAttention(dense(x, 64), dense(x, 64), dense(x, 64), 4), 64));
      x = normed(x + dense(nn::gelu(dense(x, 256)), 64));
    }
    return x;
  }
};

}  // namespace

TEST_CASE_METHOD(Models, "common models need no reference kernel, and little more memory than is live", "[runtime]") {
  const SDVariable y = (this->*GENERATE(&Models::residual, &Models::mobile, &Models::encoder))();
  sd.setOutputs(GENERATE(false, true) ? gradients(square(y), sd.trainableVariables()) : Variables{y});
  Graph graph = Graph::of(y);
  bindMode(graph, Mode::inference);
  const GraphExecutor executor(graph, {});
  const auto previews = executor.preview(std::array{graph.type(graph.inputs()[0])});
  REQUIRE(previews.size() == 1);
  const Plan& plan = *previews[0].plan;
  for (const Step& step : plan.schedule().steps) {
    INFO((step.node != nullptr ? plan.graph().describe(*step.node) : ""));
    CHECK_THAT(step.kernel().implementation, !Catch::Matchers::ContainsSubstring("ref"));
  }
  CHECK(static_cast<double>(plan.arena().bytes) <= 1.15 * static_cast<double>(plan.arena().liveBytes));
}
