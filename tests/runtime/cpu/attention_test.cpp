#include <algorithm>
#include <cmath>

#include <catch2/generators/catch_generators.hpp>
#include <hwy/targets.h>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/attention.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "runtime/jit/backend.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

bool isFlashAttention(const KernelProfile& kernel) { return kernel.implementation.starts_with("flash attention "); }

/// Runs a test with the best code for this machine, and again with the interpreter and the narrowest vectors. Each runs
/// in f32 and in f64.
struct Model {
  Model() {
    if (!GENERATE(false, true)) return;
    jit::setBackendLimit(jit::Backend::interpreter);
    hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  }
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() {
    jit::setBackendLimit(best);
    hwy::SetSupportedTargetsForTest(0);
  }

  SDVariable input(const Tensor& value) {
    const std::string name = "x" + std::to_string(feeds.size());
    feeds[name] = value;
    return sd.placeHolder(name, value.dataType(), Shape(value.shape().begin(), value.shape().end()));
  }
  SDVariable random(const Sizes& sizes, std::optional<DType> other = std::nullopt) {
    return input(randomTensor(other.value_or(dtype), sizes, feeds.size(), {-2, 2}));
  }
  /// Random multiples of 1/16, whose products and sums are exact in any order.
  SDVariable coarse(const Sizes& sizes) {
    Tensor tensor = randomTensor(DType::f64, sizes, feeds.size(), {-2, 2});
    for (double& element : tensor.mutableValues<double>()) element = std::round(element * 16) / 16;
    return input(tensor.castTo(dtype));
  }
  /// Random, but for these elements.
  SDVariable spoiled(const Sizes& sizes, const std::map<size_t, double>& elements) {
    Tensor tensor = randomTensor(DType::f64, sizes, feeds.size());
    for (const auto& [place, value] : elements) tensor.mutableValues<double>()[place] = value;
    return input(tensor.castTo(dtype));
  }

  /// The kernel runs, and gives what the ops give one by one.
  void check(const SDVariable& output) {
    sd.setCompileOptions({.optimize = false});
    const Tensor expected = sd.output(feeds, {output}).at(output.name());
    for (const int threads : {1, 4}) {
      sd.setCompileOptions({.threads = threads});
      const Executable executable = sd.compile({output});
      CHECK(std::ranges::count_if(executable.profile(feeds, 1), isFlashAttention) == 1);
      CHECK_THAT(executable.run(feeds).at(output.name()), CloseTo(expected));
    }
  }

  jit::Backend best = jit::bestBackend();
  DType dtype = GENERATE(DType::f32, DType::f64);
  SameDiff sd;
  TensorMap feeds;
};

}  // namespace

TEST_CASE_METHOD(Model, "flash attention takes any sizes", "[runtime][attention]") {
  const auto [queries, keys, features, outputs] = GENERATE(table<int64_t, int64_t, int64_t, int64_t>(
      {{8, 2, 2, 1}, {9, 7, 3, 5}, {32, 96, 8, 8}, {33, 97, 17, 14}, {100, 203, 32, 11}, {10, 1101, 8, 70}}));
  CAPTURE(queries, keys, features, outputs);
  const SDVariable scores = mmul(coarse({3, queries, features}) * 0.5, coarse({3, features, keys}) * 3);
  const SDVariable masked = where(random({queries, keys}, DType::boolean), scores / 7, -1e30) + random({3, 1, keys});
  const SDVariable biased = where(random({keys}, DType::boolean), -3, masked * random({queries, 1}));
  check(mmul(nn::softmax(biased + random({3, queries, keys})), random({keys, outputs})));
}

// With fixed sizes, a matmul whose K is 1 becomes an elementwise product.
TEST_CASE_METHOD(Model, "flash attention takes one key and one feature, where these are free", "[runtime][attention]") {
  const auto free = [&](const std::string& name, const Shape& shape, const Sizes& sizes) {
    feeds[name] = randomTensor(dtype, sizes, feeds.size());
    return sd.placeHolder(name, dtype, shape);
  };
  const int64_t queries = GENERATE(1, 9);
  const SDVariable scores =
      mmul(free("q", {queries, "features"}, {queries, 1}), free("k", {"features", "keys"}, {1, 1}));
  check(mmul(nn::softmax(scores), free("v", {"keys", 3}, {1, 3})));
}

TEST_CASE_METHOD(Model, "flash attention reads split and grouped heads in place", "[runtime][attention]") {
  check(nn::multiHeadAttention(random({2, 40, 48}), random({2, 50, 16}), random({2, 50, 24}), 6, {.causal = true}));
}

TEST_CASE_METHOD(Model, "few queries read the keys and values in place", "[runtime][attention]") {
  const auto [queries, keys, features] =
      GENERATE(table<int64_t, int64_t, int64_t>({{1, 2, 16}, {1, 1000, 32}, {3, 37, 21}}));
  check(nn::dotProductAttention(random({2, 6, queries, features}), random({2, 2, keys, features}),
                                random({2, 2, keys, features}), {.bias = random({6, 1, keys})}));
}

TEST_CASE_METHOD(Model, "grouped heads and rotary embeddings, as exporters write them, copy nothing",
                 "[runtime][attention]") {
  const int64_t queries = GENERATE(1, 12);
  const auto repeated = [&] {
    return reshape(broadcastTo(random({2, 2, 1, 20, 16}), {2, 2, 3, 20, 16}), {2, 6, 20, 16});
  };
  const SDVariable x = random({2, 6, queries, 16});
  const auto halves = split(x, 2, -1);
  const SDVariable rotated = x * random({queries, 16}) + concat({-halves[1], halves[0]}, -1) * random({queries, 16});
  const SDVariable keys = reshape(permute(reshape(repeated(), {12, 20, 16}), {0, 2, 1}), {2, 6, 16, 20});
  const SDVariable output = mmul(nn::softmax(mmul(rotated * 0.3, keys * 0.3)), repeated());
  check(output);
  CHECK(std::ranges::count(sd.compile({output}).profile(feeds, 1), "copy", &KernelProfile::implementation) == 0);
}

TEST_CASE_METHOD(Model, "flash attention takes any strides", "[runtime][attention]") {
  const auto reversed = [&](const Sizes& n) {
    return stridedSlice(random(n), {-1, -1}, {-n[0] - 1, -n[1] - 1}, {-1, -1});
  };
  const auto transposed = [&](const Sizes& n) { return transpose(random({n[1], n[0]})); };
  const auto repeated = [&](const Sizes& n) { return broadcastTo(random({n[0], 1}), {n[0], n[1]}); };
  const auto checkOn = [&](const auto& view) {
    check(mmul(nn::softmax(mmul(view({20, 9}), view({9, 35})) + view({20, 35})), view({35, 17})));
  };
  checkOn(reversed);
  checkOn(transposed);
  checkOn(repeated);
}

TEST_CASE_METHOD(Model, "flash attention applies any elementwise function to the scores", "[runtime][attention]") {
  const auto attend = [&](const SDVariable& scores) { check(mmul(nn::softmax(scores), random({2, 37, 5}))); };
  const SDVariable scores = mmul(coarse({2, 11, 4}), coarse({2, 4, 37}));
  attend(tanh(scores / 3) * 3);
  attend(where(gt(scores, random({2, 1, 1})), scores, scores * random({37})));
  attend(castTo(castTo(scores, dtype == DType::f64 ? DType::f32 : DType::f16), dtype));
  // More operands than there are registers for their addresses.
  SDVariable sum = scores;
  for (int i = 0; i < 9; ++i) sum = sum + random({11, 37}) * 0.25;
  attend(sum);
}

TEST_CASE("attention over heads of size 0 averages the values", "[runtime][attention]") {
  Network net;
  net.check({mmul(nn::softmax(mmul(net.input({8, 0}), net.input({0, 5}))), net.input({5, 4}))});
}

TEST_CASE_METHOD(Model, "flash attention gives masked keys no weight at all", "[runtime][attention]") {
  const SDVariable scores = mmul(random({8, 2}), random({2, 3})) + spoiled({3}, {{1, -1e30}, {2, -kInf}});
  check(mmul(nn::softmax(scores), spoiled({3, 1}, {{1, 3e38}, {2, 3e38}})));
}

TEST_CASE_METHOD(Model, "flash attention keeps NaN and infinities", "[runtime][attention]") {
  constexpr int64_t kKeys = 1200;
  // Queries 0 and 1 meet NaN and infinity, 2 sees no key, 3 none in the first blocks, and 4 a late and huge one.
  std::map<size_t, double> bias = {{150, kNan}, {kKeys + 3, kInf}, {(5 * kKeys) - 1, 1e30}};
  for (size_t place = 2 * kKeys; place < (4 * kKeys) - 2; ++place) bias[place] = -kInf;
  const SDVariable scores = mmul(spoiled({16, 2}, {{10, kNan}}), random({2, kKeys})) + spoiled({16, kKeys}, bias);
  const SDVariable weights = nn::softmax(scores);
  const SDVariable values = spoiled({kKeys, 3}, {{1, kInf}, {302, kNan}});
  check(mmul(weights, values));
  check(mmul(where(isNaN(weights), 0, weights), values));
}

TEST_CASE_METHOD(Model, "flash attention masks its weights", "[runtime][attention]") {
  constexpr int64_t kKeys = 1200;
  // Query 0 meets a NaN, and 1 sees no key. Each mask drops all the weights of some such queries, or some of each.
  std::map<size_t, double> bias = {{150, kNan}};
  for (size_t place = kKeys; place < 2 * kKeys; ++place) bias[place] = -kInf;
  const SDVariable weights = nn::softmax(mmul(random({6, 9, 2}), random({6, 2, kKeys})) + spoiled({9, kKeys}, bias));
  for (const Sizes& sizes : std::vector<Sizes>{{9, kKeys}, {6, 9, 1}, {6, 1, kKeys}}) {
    const SDVariable mask = gt(random(sizes), 0);
    check(mmul(where(mask, weights, 0), random({kKeys, 3})));
    check(mmul(where(mask, 0, weights), random({kKeys, 3})));
  }
}
