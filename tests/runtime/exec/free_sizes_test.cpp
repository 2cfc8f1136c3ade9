// A graph is compiled once for all sizes that pass its guards.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "graph/build.h"
#include "graph/tensor/convert.h"
#include "ops/support/known_ops.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct FreeSizes {
  /// The operand itself, through an op that counts how often it is compiled.
  SDVariable counted(const SDVariable& x) const { return applyOp(counter, {x}); }

  SDVariable weights(const Sizes& sizes) {
    ++seed;
    return sd.var("w" + std::to_string(seed), randomTensor(DType::f32, sizes, seed, {-0.3, 0.3}));
  }

  /// Checks the output for feeds of each size, and returns how often it was compiled.
  int compilations(const SDVariable& y, const Sizes& sizes, const std::function<TensorMap(int64_t)>& feedsOf) {
    sd.setCompileOptions({.optimize = false});
    const Executable plain = sd.compile({y});
    sd.setCompileOptions({.threads = 2});
    const Executable optimized = sd.compile({y});
    count = 0;
    for (const int64_t size : sizes) {
      CAPTURE(size);
      const TensorMap feeds = feedsOf(size);
      CHECK_THAT(optimized.run(feeds).at(y.name()), CloseTo(plain.run(feeds).at(y.name()), {1e-4, 1e-4}));
    }
    return count;
  }

  /// Feeds "x", in whose shape -1 stands for the size.
  int compilations(const SDVariable& y, const Sizes& sizes, const Sizes& shape) {
    return compilations(y, sizes, [&](int64_t size) {
      Sizes actual = shape;
      std::ranges::replace(actual, -1, size);
      return TensorMap{{"x", randomTensor(DType::f32, actual, size)}};
    });
  }

  SDVariable input(const Shape& shape) { return sd.placeHolder("x", DType::f32, shape); }

  int count = 0;
  OpDef counter{
      .name = "counted",
      .operands = {Role::data},
      .inferTypes = kIdentity.inferTypes,
      .inferShapes = kIdentity.inferShapes,
      .doDiff = kIdentity.doDiff,
      .eval = [](const EvalContext& c) { std::ranges::copy(c.input().bytes(), c.output().mutableBytes().begin()); },
      .decompose = [this](const BuildContext& c) { return ++count, c.args(); }};
  SameDiff sd;
  uint64_t seed = 0;
};

}  // namespace

TEST_CASE_METHOD(FreeSizes, "sizes of 0 and 1 need no compilation of their own", "[free-sizes]") {
  const SDVariable y = nn::softmax(nn::gelu(mmul(counted(input({"n", 8})), weights({8, 8})) + weights({8})));
  CHECK(compilations(concat({y, sum(y, {0}, KeepDims::yes)}, 0), GENERATE(Sizes{0, 7, 1, 300}, Sizes{1, 0, 33}),
                     {-1, 8}) == 1);
}

TEST_CASE_METHOD(FreeSizes, "a transformer and its gradients are compiled once", "[free-sizes]") {
  const SDVariable x = counted(input({"batch", "length", 16}));
  const SDVariable w = weights({16, 16});
  const SDVariable placed = x + stridedSlice(weights({64, 16}), {0}, {"length"}, {1});
  const SDVariable mixed = nn::multiHeadAttention(mmul(placed, w), placed, placed, 2, {.causal = true});
  const SDVariable y = nn::layerNorm(x + mixed, weights({16}), weights({16}));
  CHECK(compilations(GENERATE(false, true) ? grad(mean(sin(y)), w) : y, {9, 1, 64, 2, 17}, {-1, -1, 16}) == 1);
}

TEST_CASE_METHOD(FreeSizes, "convolutions, pooling and resizes are compiled once", "[free-sizes]") {
  SDVariable y =
      cnn::conv2d(counted(input({2, 16, "height", "width"})), weights({16, 16, 3, 3}), weights({16}), {.pads = {1}});
  y = cnn::maxPooling2d(nn::relu(y), {.kernel = {2, 2}, .strides = {2, 2}});
  y = cnn::conv2d(y, weights({32, 8, 3, 3}), {}, {.padding = cnn::Padding::same, .groups = 2});
  y = cnn::deconv2d(image::rescale(y, {1.5, 1.5}), weights({32, 4, 4, 4}), weights({4}), {.strides = {2}, .pads = {1}});
  CHECK(compilations(y, {8, 2, 31, 13}, {2, 16, -1, -1}) == 1);
}

TEST_CASE_METHOD(FreeSizes, "sizes that go through narrow integers and floats are compiled once", "[free-sizes]") {
  const SDVariable x = counted(input({"n", 6}));
  const SDVariable narrow = castTo(shape(x), DType::i32);
  const SDVariable half = castTo(floor(castTo(sizeAt(x, 0), DType::f32) * 0.5), DType::i64);
  const SDVariable rows = reshape(x, castTo(where(narrow == -1, 1, narrow), DType::i64));
  CHECK(compilations(stridedSlice(rows, {0}, reshape(half, {1}), {1}) / castTo(size(x), DType::f32), {9, 4, 1, 30},
                     {-1, 6}) == 1);
}

TEST_CASE_METHOD(FreeSizes, "a count that depends on the data is only bound", "[free-sizes]") {
  const SDVariable x = input({"n"});
  const SDVariable chosen = gather(x, reshape(nonzero(x > 0), {-1}));
  const SDVariable total = castTo(sum(castTo(x > 0, DType::f32)), DType::i64);
  CHECK(compilations(exp(counted(chosen)) * castTo(range(total), DType::f32), {20, 7, 50, 33}, {-1}) == 1);
}

TEST_CASE_METHOD(FreeSizes, "the bodies of loops are compiled once", "[free-sizes]") {
  const SDVariable x = input({"steps", "batch", 4});
  const SDVariable w = weights({4, 4});
  const ScanResult scanned = scan({sum(x, {0})}, {x}, [&](const Variables& states, const Variables& items) {
    const SDVariable next = tanh(mmul(counted(states[0]), w) + items[0]);
    return ScanResult{{next}, {next}};
  });
  const int forOneSize = compilations(scanned.outputs[0], {5}, {-1, -1, 4});
  CHECK(compilations(scanned.outputs[0], {5, 16, 1, 9, 24}, {-1, -1, 4}) == forOneSize);

  const Variables grown = whileLoop(
      {x, sd.constant(Tensor::zeros(DType::f32, {}))}, [](const Variables& states) { return states[1] < 4; },
      [&](const Variables& states) {
        return Variables{concat({states[0], sin(counted(states[0]))}, 0), states[1] + 1};
      });
  CHECK(compilations(grown[0], {2, 3, 7}, {-1, -1, 4}) == 1);
}

TEST_CASE_METHOD(FreeSizes, "a size that changes the meaning of the graph fails a guard", "[free-sizes]") {
  const SDVariable x = counted(input({"n"}));
  SECTION("a branch") {
    const SDVariable y = ifCond(sizeAt(x, 0) > 3, [&] { return x * 2; }, [&] { return -x; });
    CHECK(compilations(y, {5, 2, 9, 3, 4}, {-1}) == 2);
  }
  SECTION("the end of a slice") { CHECK(compilations(stridedSlice(x, {0}, {4}, {1}), {6, 9, 3, 2, 4}, {-1}) == 2); }
  SECTION("a broadcast") {
    const SDVariable y = x + sd.placeHolder("other", DType::f32, {"m"});
    const auto feedsOf = [](int64_t size) {
      return TensorMap{{"x", randomTensor(DType::f32, {std::abs(size)}, 1)},
                       {"other", Tensor::ones(DType::f32, {std::max<int64_t>(size, 1)})}};
    };
    CHECK(compilations(y, {4, -4, 1, -7, 9}, feedsOf) == 2);
  }
}

TEST_CASE_METHOD(FreeSizes, "sizes that do not fit are named, whatever came before", "[free-sizes]") {
  const SDVariable x = input({"n"});
  const auto runAfterGoodSize = [&](const SDVariable& y, int64_t size) {
    const Executable executable = sd.compile({y});
    executable.run({{"x", Tensor::ones(DType::f32, {8})}});
    executable.run({{"x", Tensor::ones(DType::f32, {size})}});
  };
  CHECK_FAILS(runAfterGoodSize(reshape(reshape(x, {-1, 4}), {-1}), 6), "cannot reshape f32[6] to [-1,4]");
  CHECK_FAILS(runAfterGoodSize(x + weights({8}), 5), "cannot broadcast f32[5] and f32[8]");
  CHECK_FAILS(runAfterGoodSize(cnn::conv1d(reshape(x, {1, 1, -1}), weights({1, 1, 5})), 4), "the window spans 5");
  CHECK_FAILS(runAfterGoodSize(topK(x, 6).values, 5), "f32[5]");
  CHECK_FAILS(runAfterGoodSize(gather(x, sd.constant(i64({7}))), 7), "index 7 is out of range");
}

TEST_CASE_METHOD(FreeSizes, "sizes are checked even if their expression is too long to keep", "[free-sizes]") {
  const SDVariable y = -reshape(input({4}), sd.placeHolder("shape", DType::i64, {12}));
  const Executable executable = sd.compile({y});
  const auto sizeFor = [&](const Sizes& sizes) {
    return executable.run({{"x", Tensor::ones(DType::f32, {4})}, {"shape", toTensor(sizes)}}).at(y.name()).size();
  };
  CHECK_FAILS(sizeFor(Sizes(12, 2)), "its 4 elements do not fit");
  CHECK(sizeFor({2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2}) == 4);
  CHECK_FAILS(sizeFor({2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 3}), "its 4 elements do not fit");
}

TEST_CASE_METHOD(FreeSizes, "an error names its own node, not another of the same form", "[free-sizes]") {
  const SDVariable x = input({"n"});
  const SDVariable first = gather(x, sd.placeHolder("i", DType::i64, {1})).rename("first");
  const SDVariable second = gather(x, sd.placeHolder("j", DType::i64, {1})).rename("second");
  CHECK_FAILS(sd.output({{"x", f32({1, 2})}, {"i", i64({0})}, {"j", i64({2})}}, {first, second}), "\"second\"");
}

TEST_CASE_METHOD(FreeSizes, "lists of sizes wrap as their integers do", "[free-sizes]") {
  const SDVariable n = shape(input({"n"}));
  const auto withLast = [&](int64_t number) { return concat({n, sd.constant(toTensor({number}))}, 0); };
  for (const SDVariable& y : {castTo(castTo(withLast(5'000'000'000), DType::i32), DType::i64),
                              castTo(withLast(2'000'000'000), DType::i32) * 2 < 0, n + INT64_MAX < 0}) {
    compilations(castTo(y, DType::f64), {3, 0, 5}, {-1});
  }
}

TEST_CASE_METHOD(FreeSizes, "a plan is dumped with lists that are known in part", "[free-sizes]") {
  sd.setOutputs({concat({shape(input({"n"})), sd.placeHolder("k", DType::i64, {1})}, 0)});
  CHECK_THAT(sd.dump({.stage = DumpStage::plan}), Catch::Matchers::ContainsSubstring("concat"));
}

TEST_CASE_METHOD(FreeSizes, "attention stays fused when its free sizes turn out to be numbers", "[free-sizes]") {
  const SDVariable x = input({"batch", 1, "features"});
  compilations(nn::multiHeadAttention(x, weights({1, 2, 2}), weights({1, 2, 2}), 2), {3, 1}, {-1, 1, 2});
}
