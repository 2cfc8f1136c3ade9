#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/tensor/random.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

struct Model {
  SDVariable input(const Sizes& sizes, DType dtype = DType::f32) {
    const std::string name = "input" + std::to_string(feeds.size());
    feeds.emplace(name, randomTensor(dtype, sizes, feeds.size(), {-2, 2}));
    return sd.placeHolder(name, dtype, Shape(sizes.begin(), sizes.end()));
  }

  /// Checks the results against the plain ops, on one thread and on three. Returns the kernels for three.
  std::vector<KernelProfile> check(const VariableList& outputs, Tolerance tolerance = {2e-5, 2e-5}) {
    sd.setCompileOptions({.optimize = false});
    const TensorMap expected = sd.output(feeds, outputs);
    for (const int threads : {1, 3}) {
      sd.setCompileOptions({.threads = threads});
      for (const auto& [name, actual] : sd.output(feeds, outputs)) {
        CAPTURE(threads, name);
        CHECK_THAT(actual, CloseTo(expected.at(name), tolerance));
      }
    }
    return sd.compile(outputs).profile(feeds, 1);
  }

  SameDiff sd;
  TensorMap feeds;
};

SDVariable normalized(const SDVariable& x, const Axes& axes) {
  const SDVariable centered = x - mean(x, axes, KeepDims::yes);
  return centered * rsqrt(mean(square(centered), axes, KeepDims::yes) + 0.5);
}

}  // namespace

TEST_CASE("A masked softmax is one kernel, which moves only its operands and result", "[fused]") {
  for (const Sizes& sizes : {Sizes{2, 3, 50, 50}, {1, 1, 601, 67}, {3, 1, 1, 20'011}, {5, 2, 700, 3}}) {
    CAPTURE(sizes);
    Model model;
    const SDVariable scores = model.input(sizes) * 0.3 + model.input({sizes[0], 1, 1, sizes[3]});
    const auto kernels = model.check({nn::softmax(scores)}, {.relative = 2e-6});
    REQUIRE(kernels.size() == 1);
    CHECK(kernels[0].bytes == 4 * sizes[0] * sizes[3] * ((2 * sizes[1] * sizes[2]) + 1));
  }
}

TEST_CASE("Columns are stacked by the kernel that computes them", "[fused]") {
  for (const auto& [rows, columns] : {std::pair{2, 2}, {2000, 5}, {30'001, 3}, {100, 8}, {100, 13}}) {
    CAPTURE(rows, columns);
    Model model;
    const SDVariable x = model.input({rows}, columns % 2 == 0 ? DType::f32 : DType::f64);
    std::vector<SDVariable> parts = {sin(x)};
    while (std::ssize(parts) < columns) parts.push_back(parts.back() * x / 2);
    CHECK(model.check({stack(parts, 1)}).size() == 1);
    CHECK(model.check({stack(parts, 1), parts[1], stack({x > 0, x < 1}, 1), sum(parts[0])}).size() == 1);
    CHECK(model.check({stack(parts, 1) + 1, parts[0] + 1}).size() <= 2);
  }
}

TEST_CASE("A stack takes reductions, and parts that are laid out in another order", "[fused]") {
  Model model;
  const SDVariable x = model.input({300, 70});
  CHECK(model.check({stack({sum(x, {1}), max(x, {1})}, 1)}).size() == 1);
  model.check({stack({sum(x, {0}), max(x, {0})}, 1)});
  model.check({stack({exp(transpose(x)), sin(transpose(x))}, 2)});
}

TEST_CASE("A layer norm and all its gradients are one kernel", "[fused]") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Model model;
    const SDVariable x = model.input({3, 67, 90}, dtype);
    const SDVariable gain = model.input({90}, dtype);
    const SDVariable y = normalized(x + model.input({3, 67, 90}, dtype), {-1}) * gain;
    const SDVariable loss = sum(y * model.input({3, 67, 90}, dtype));
    const std::vector<SDVariable> slopes = gradients(loss, {x, gain});
    const auto kernels = model.check({y, loss, slopes[0], slopes[1]}, {2e-5, 2e-4});
    REQUIRE(kernels.size() == 1);
    CHECK_THAT(kernels[0].implementation, ContainsSubstring("3 threads") && ContainsSubstring("in strips"));
  }
}

TEST_CASE("Loops are nested across reshapes, whose results may be outputs too", "[fused]") {
  Model model;
  const SDVariable grouped = reshape(tanh(model.input({4, 12, 9, 31})), {4, 3, -1});
  const SDVariable normal = normalized(grouped, {2});
  const SDVariable restored = reshape(normal, {4, 12, 9, 31});
  CHECK(model.check({restored, restored * model.input({12, 1, 1})}).size() == 1);
  model.check({normal, restored, grouped, restored + 1});
}

TEST_CASE("Loops that the same strips cannot cut run one after the other", "[fused]") {
  Model model;
  const SDVariable x = model.input({60, 70});
  const auto isStripMined = [](const KernelProfile& kernel) { return kernel.implementation.ends_with("in strips"); };
  CHECK(std::ranges::none_of(model.check({nn::softmax(x, 0)}), isStripMined));
  CHECK(std::ranges::none_of(model.check({nn::softmax(permute(x, {1, 0}), 1)}), isStripMined));
  CHECK(std::ranges::none_of(model.check({exp(reshape(sin(permute(x, {1, 0})), {30, 140}))}), isStripMined));
  CHECK(std::ranges::any_of(model.check({nn::softmax(x, 1)}), isStripMined));
}

TEST_CASE("A nest does not close a circle through a node outside it", "[fused]") {
  Model model;
  const SDVariable weights = nn::softmax(model.input({40, 40}));
  CHECK(model.check({nn::softmax(weights * mmul(weights, weights))}).size() == 3);
}

TEST_CASE("Nests take any layouts, and reduce over any axes", "[fused]") {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    auto draw = [random = RandomStream(seed), draws = uint64_t{0}](int64_t limit) mutable {
      return static_cast<int64_t>(random.bits(draws++) % limit);
    };
    const Sizes sizes = {1 + draw(7), 1 + draw(60), 1 + draw(6), 1 + draw(seed % 2 == 0 ? 8 : 90)};
    CAPTURE(seed, sizes);
    Model model;
    // The matmuls put the inputs into the arena, where the nests may write over them.
    const auto operand = [&](Sizes shape) {
      if (draw(3) != 0) return mmul(model.input(shape), model.input({shape[3], shape[3]})) / shape[3];
      return permute(model.input({shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
    };
    const auto someOf = [&](Sizes shape) {
      for (int64_t& size : shape) size = draw(3) == 0 ? 1 : size;
      return shape;
    };
    const std::vector<Sizes> axes = {{3}, {3}, {2, 3}, {2}, {1, 3}, {1, 2, 3}, {0, 1, 2}, {0, 2, 3}};
    const auto someAxes = [&] { return axes[draw(std::ssize(axes))]; };

    const SDVariable x = operand(sizes);
    const SDVariable y = normalized(x + model.input(someOf(sizes)), someAxes());
    const SDVariable z = y * operand(sizes) - max(y * x, someAxes(), KeepDims::yes);
    model.check({mmul(z, model.input({sizes[3], 2})), mean(z, someAxes()), min(y, someAxes())}, {1e-4, 1e-4});
  }
}

TEST_CASE("One constant may be a loop's data, and also its axes or the sizes of a reshape", "[fused]") {
  Model model;
  const SDVariable axes = model.sd.constant(i64({0, 1}));
  CHECK(model.check({sum(castTo(model.input({3, 2}, DType::i64) + axes, DType::f64), axes)}).size() == 1);
  const SDVariable sizes = model.sd.constant(i64({20, 2}));
  model.check({reshape(-model.input({40}, DType::i64), sizes) + sizes});
}
