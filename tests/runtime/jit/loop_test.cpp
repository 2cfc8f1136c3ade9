#include <algorithm>
#include <array>
#include <numeric>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/tensor/memory.h"
#include "graph/tensor/random.h"
#include "tests/runtime/jit/body.h"
#include "tests/support/threads.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// Draws the inputs and reductions of a loop.
class Dice {
 public:
  explicit Dice(uint64_t seed) : stream_(seed) {}

  int64_t below(int64_t limit) { return static_cast<int64_t>(stream_.bits(draws_++) % limit); }

  /// In any order of axes, with some of them spaced out or reversed.
  Layout layout(const Sizes& sizes) {
    std::vector<size_t> order(sizes.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < order.size(); ++i) {
      if (below(3) == 0) std::swap(order[i], order[below(static_cast<int64_t>(i))]);
    }
    Sizes steps;
    Sizes whole;
    for (const int64_t size : sizes) {
      steps.push_back(std::array{1, 1, 1, 1, 1, 2, -1}[below(7)]);
      whole.push_back((size * std::abs(steps.back())) + (below(6) == 0 ? 1 : 0));
    }
    Layout result{sizes, Layout::packed(whole, order).strides};
    std::ranges::transform(result.strides, steps, result.strides.begin(), std::multiplies{});
    return result;
  }

  Sizes broadcastSizes(Sizes sizes) {
    for (int64_t& size : sizes) size = below(2) == 0 ? 1 : size;
    return sizes;
  }

  Sizes axes(size_t rank) {
    Sizes result;
    for (size_t axis = 0; axis < rank; ++axis) {
      if (below(2) == 0) result.push_back(static_cast<int64_t>(axis));
    }
    return result;
  }

 private:
  RandomStream stream_;
  uint64_t draws_ = 0;
};

void checkRandomLoop(const Sizes& sizes, Dice& dice) {
  CAPTURE(sizes);
  Body body;
  const SDVariable x = body.integers(dice.layout(sizes));
  const SDVariable y = body.integers(dice.layout(dice.broadcastSizes(sizes)));
  const SDVariable mask = body.input(randomTensor(DType::boolean, sizes, 1), dice.layout(sizes));
  const SDVariable z = where(mask, x * y, x + body.integers(dice.layout(dice.broadcastSizes(sizes))));
  body.setOutputs({sum(z, dice.axes(sizes.size())), z, max(z - 20, dice.axes(sizes.size()), KeepDims::yes), z > x,
                   min(z + 20, dice.axes(sizes.size()))});
  body.check();
}

}  // namespace

TEST_CASE("Loops are right for every tail length", "[fused]") {
  for (int64_t columns = 1; columns <= 100; ++columns) {
    CAPTURE(columns);
    Body body;
    const SDVariable x = body.integers({3, columns});
    const SDVariable y = x * body.integers({3, 1}) + body.integers({columns}) - body.integers(Sizes{});
    body.setOutputs({y, y > 0, sum(y), sum(y, {0}), sum(y, {1}), max(y - 30, {1}), min(y + 30, {1}), max(y, {0})});
    body.check();
  }
}

TEST_CASE("Many short rows are right for every length, with operands and reductions for each column", "[fused]") {
  for (int64_t columns = 2; columns <= 65; ++columns) {
    CAPTURE(columns);
    const int64_t rows = columns % 16 == 3 ? 70'001 / columns : 523 + columns;
    Body body;
    const SDVariable y = body.integers({2, rows, columns}) * body.integers({2, 1, columns}) + body.integers(Sizes{});
    body.setOutputs({y, y > 0, sum(y), sum(y, {1}), max(y - 30, {0, 1})});
    body.check();
  }
}

TEST_CASE("Loops on 64-bit lanes take any layouts and tail lengths", "[fused]") {
  Dice dice(2);
  for (int64_t columns = 1; columns <= 300; columns += columns < 20 ? 1 : 70) {
    CAPTURE(columns);
    const Sizes sizes = {3, 140, columns};
    Body body;
    const SDVariable count = body.input(randomTensor(DType::i64, sizes, 1, {-9, 9}), dice.layout(sizes));
    const SDVariable y = castTo(count * count, DType::f64) -
                         body.input(randomTensor(DType::i8, {columns}, 2, {-9, 9}).castTo(DType::f64));
    body.setOutputs({y, logicalXor(y > 4, body.input(randomTensor(DType::boolean, sizes, 3), dice.layout(sizes))),
                     castTo(y, DType::f32), castTo(y, DType::i16), sum(y, dice.axes(3)), min(y, dice.axes(3))});
    body.check();
  }
}

TEST_CASE("Loops take any layouts, and reduce over any axes", "[fused]") {
  for (uint64_t seed = 0; seed < 150; ++seed) {
    CAPTURE(seed);
    Dice dice(seed);
    Sizes sizes(dice.below(5));
    for (int64_t& size : sizes) size = 1 + dice.below(dice.below(4) == 0 ? 20 : 5);
    checkRandomLoop(sizes, dice);
  }
}

TEST_CASE("Loops of many blocks take any layouts, and reduce over any axes", "[fused]") {
  Dice dice(1);
  for (const Sizes& sizes : {Sizes{40'001}, {3, 9001}, {9001, 3}, {261, 135}, {5, 141, 37}, {4, 19, 23, 21}}) {
    for (int repeat = 0; repeat < 4; ++repeat) checkRandomLoop(sizes, dice);
  }
}

TEST_CASE("Outputs are laid out like most of the inputs", "[fused]") {
  const Sizes sizes = {2, 3, 4, 5};
  const Layout channelsLast = Layout::packed(sizes, std::array<size_t, 4>{0, 2, 3, 1});
  Body body;
  const SDVariable y = body.integers(sizes) + body.integers(channelsLast) * body.integers(channelsLast);
  body.setOutputs({y + body.integers({3, 1, 1}), sum(y, {0, 3})});
  CHECK(body.loop().outputLayouts() == std::vector{channelsLast, Layout{{3, 4}, {1, 3}}});
  body.check();
}

TEST_CASE("An output may overwrite an input of its layout that has been read by then", "[fused]") {
  Body body;
  const SDVariable x = body.integers({4, 4});
  const SDVariable y = body.integers({4, 4});
  const SDVariable row = body.integers({4});
  const SDVariable transposed = body.integers(Layout{{4, 4}, {1, 4}});
  const SDVariable early = x + row + transposed;
  body.setOutputs({early, early * y - x, early > 0, sum(early, {0})});
  const jit::Loop loop = body.loop();
  const auto overwritable = [&](size_t output) {
    std::vector<size_t> inputs = {0, 1, 2, 3};
    std::erase_if(inputs, [&](size_t input) { return !loop.mayOverwrite(output, input); });
    return inputs;
  };
  CHECK(overwritable(0) == std::vector<size_t>{0});
  CHECK(overwritable(1) == std::vector<size_t>{0, 1});
  CHECK(overwritable(2).empty());
  CHECK(overwritable(3).empty());
  body.check();
}

TEST_CASE("A loop holds more values than there are registers", "[fused]") {
  constexpr size_t kCount = 50;
  const std::array<Sizes, 3> shapes = {Sizes{3, 83}, Sizes{3, 1}, Sizes{}};
  Body body;
  const SDVariable x = body.integers({3, 83});
  Variables terms;
  for (size_t i = 0; i < kCount; ++i) {
    // Some arguments of the sine are so large that it calls the C library, with all these values alive.
    const SDVariable term = x * body.integers(shapes[i % shapes.size()]);
    terms.push_back(i % 10 == 9 ? term + sin(term * 20'000) : term + static_cast<double>(i));
  }
  Variables outputs;
  for (size_t i = 0; i < kCount; ++i) outputs.push_back(terms[i] - terms[kCount - 1 - i] * terms[(i * 7) % kCount]);
  outputs.push_back(max(outputs.front(), {1}));
  body.setOutputs(outputs);
  body.check({.relative = 1e-6, .absolute = 1e-4});
}

TEST_CASE("Work on broadcast inputs is hoisted out of the rows", "[fused]") {
  Body body;
  const SDVariable x = body.integers({5, 21});
  const SDVariable always = body.input(bools({}, {1}));
  const auto spread = [&](const Sizes& sizes) { return where(always, body.integers(sizes), 0); };
  const SDVariable scale = exp(spread({}));
  const SDVariable shift = tanh(spread({5, 1}) * scale);
  body.setOutputs({x * scale + shift});
  body.check({.relative = 1e-6, .absolute = 1e-6});
}

TEST_CASE("Reductions in loops keep NaN and infinities", "[fused]") {
  constexpr int64_t kColumns = 75;
  for (const double special : {kNan, kInf, -kInf}) {
    // Each row has the special value in another column; the last has nothing else.
    std::vector<double> values((kColumns + 1) * kColumns, 1);
    for (int64_t i = 0; i < kColumns; ++i) values[i * (kColumns + 1)] = values[(kColumns * kColumns) + i] = special;
    Body body;
    const SDVariable x = body.input(f32({kColumns + 1, kColumns}, values));
    Variables outputs = {sum(x), max(x), min(x)};
    for (const int64_t axis : {0, 1}) outputs.insert(outputs.end(), {sum(x, {axis}), max(x, {axis}), min(x, {axis})});
    body.setOutputs(outputs);
    body.check();
  }
}

TEST_CASE("Long sums in loops do not lose their small terms", "[fused]") {
  constexpr int64_t kCount = int64_t{1} << 25;
  Graph graph;
  const Layout repeated{{kCount / 64, 64}, {0, 1}};
  const SDVariable x = graph.handle(graph.addPlaceholder({DType::f32, toShape(repeated.sizes)}));
  graph.setOutputs(graph.idsOf(Variables{sum(x), sum(x * 0.1, {0})}));
  for (const jit::Backend backend : loopBackends()) {
    jit::CodeCache cache;
    const jit::Loop loop(graph, {&repeated, 1}, {{}, cache, {.backend = backend}});
    std::array tensors = {Tensor::ones(DType::f32, {64}), Tensor::zeros(DType::f32, {}),
                          Tensor::zeros(DType::f32, {64})};
    const std::array operands = {tensors[0].mutableBytes().data(), tensors[1].mutableBytes().data(),
                                 tensors[2].mutableBytes().data()};
    loop.run(operands, allocate(loop.scratchBytes()).get());
    CHECK(tensors[1].item<float>() == kCount);
    // NOLINTNEXTLINE(bugprone-integer-division)
    CHECK_THAT(tensors[2], CloseTo(Tensor::full(DType::f32, {64}, kCount / 64 * 0.1), {.relative = 2e-6}));
  }
}

TEST_CASE("Only large loops use threads, and fewer of them give the same bits", "[fused]") {
  const auto sumOf = [](Body& body, int64_t size) {
    body.setOutputs({sum(exp(body.input(randomTensor(DType::f32, {size}, 1))))});
    return body.loop({.threads = 4, .backend = jit::Backend::interpreter});
  };
  Body small;
  CHECK(sumOf(small, 1000).implementation() == "interpreter, 1 thread");

  Body large;
  const jit::Loop loop = sumOf(large, 100'000);
  CHECK(loop.implementation() == "interpreter, 4 threads");
  const Tensor expected = large.run(loop)[0];
  Tensor alone;
  onOneThread([&] { alone = large.run(loop)[0]; });
  CHECK_THAT(alone, equalTo(expected));
}
