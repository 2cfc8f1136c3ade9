// Scans that repeat their body's kernels. Their values and gradients on small sizes are in the case table.

#include <algorithm>

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/matmul.h>
#include <dodiff/rnn.h>

#include "graph/op_def.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

TEST_CASE_METHOD(Network, "the stacks of a state, before and after each step, are views of its history", "[control]") {
  const bool reverse = GENERATE(false, true);
  const int64_t steps = GENERATE(1, 4);
  const SDVariable w = weights({70, 70}) * 0.2;
  const ScanBody body = [&](const Variables& states, const Variables& items) {
    const SDVariable next = tanh(mmul(states[1], w) + items[0]);
    return ScanResult{{states[0] + next, next}, {states[1], next * next, next, next}};
  };
  const auto [states, stacks] =
      scan({input({24, 70}), input({24, 70})}, {input({steps, 24, 70})}, body, {.reverse = reverse});
  const Variables outputs = {states[0], states[1], stacks[0], stacks[1], stacks[2], stacks[3] * 2};
  check(outputs);
  check({stacks[0]});

  sd.setCompileOptions({});
  std::string plan;
  for (const KernelProfile& kernel : sd.compile(outputs).profile(feeds, 1)) plan += kernel.implementation;
  CHECK_THAT(plan, ContainsSubstring("iterations of [GEMM") && !ContainsSubstring("[copy]"));
}

TEST_CASE_METHOD(Network, "threads share the batch of recurrent layers and of their gradients", "[control]") {
  const SDVariable x = input({3, 16, 20});
  const auto weightsFor = [&](int64_t gates) {
    return rnn::Weights{weights({20, gates * 40}), weights({40, gates * 40}), weights({gates * 40}),
                        weights({gates * 40})};
  };
  const rnn::Weights lstm = weightsFor(4);
  const rnn::Weights gru = weightsFor(3);
  const SDVariable peepholes = weights({120});
  const SDVariable both = rnn::lstmLayer(x, lstm, {}, {.peepholes = peepholes}).sequence +
                          rnn::gru(x, gru, {.reverse = true}, {.resetAfter = true}).sequence;
  const Variables outputs = withGradients(both, {x, lstm.recurrent, peepholes, gru.recurrent, gru.recurrentBias});
  check(outputs);

  sd.setCompileOptions({.threads = 2});
  const auto isSharded = [](const KernelProfile& kernel) { return kernel.implementation.starts_with("2 shards"); };
  CHECK(std::ranges::count_if(sd.compile(outputs).profile(feeds, 1), isSharded) == 4);
}
