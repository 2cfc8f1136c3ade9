#include <dodiff/dodiff.h>

#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Var = const SDVariable&;

/// Three examples of two elements.
struct Examples {
  Tensor at(Var value) const { return sd.outputSingle(feeds, value); }
  bool hasScan() const {
    return anyNode(Graph::of(x), [](const Graph&, const Node& node) { return node.is(kScan); });
  }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f64, {"n", 2});
  SDVariable w = sd.var("w", f64({1, -1}));
  TensorMap feeds = {{"x", f64({3, 2}, {1, 2, 4, 3, -5, 6})}};
};

/// x², whose kernel counts its calls.
int kernelCalls = 0;

CustomOpDefinition squaring(const std::string& name) {
  return {.name = name,
          .infer = [](std::span<const TensorType> inputs, const OpAttributes&) { return std::vector{inputs[0]}; },
          .eval =
              [](std::span<const Tensor> inputs, std::span<Tensor> outputs, const OpAttributes&) {
                ++kernelCalls;
                std::ranges::transform(inputs[0].values<double>(), outputs[0].mutableValues<double>().begin(),
                                       [](double x) { return x * x; });
              }};
}

}  // namespace

TEST_CASE_METHOD(Examples, "vmap of grad gives a gradient for each example, at any size", "[vmap]") {
  const SDVariable gradients = vmap([&](Var row) { return grad(square(mmul(row, w)), w); }, x);
  CHECK(gradients.getShape() == Shape{"n", 2});
  CHECK_FALSE(hasScan());
  CHECK_THAT(at(gradients), CloseTo(f64({3, 2}, {-2, -4, 8, 6, 110, -132})));
  feeds["x"] = f64({1, 2}, {3, 1});
  CHECK_THAT(at(gradients), CloseTo(f64({1, 2}, {12, 4})));
  feeds["x"] = f64({0, 2}, {});
  CHECK_THAT(at(gradients), CloseTo(f64({0, 2}, {})));
}

TEST_CASE_METHOD(Examples, "vmap composes with itself and with both modes", "[vmap]") {
  const SDVariable cubes = vmap([&](Var row) { return vmap([&](Var one) { return cube(one) * sum(w * w); }, row); }, x);
  CHECK_THAT(at(cubes), CloseTo(f64({3, 2}, {2, 16, 128, 54, -250, 432})));
  CHECK_THAT(at(grad(cubes, w)), CloseTo(f64({382, -382})));
  CHECK_THAT(at(jvp(cubes, x, onesLike(x))), CloseTo(f64({3, 2}, {6, 24, 96, 54, 150, 216})));
  CHECK_THAT(at(vmap([](Var row) { return hessian(prod(row), row); }, x)),
             CloseTo(f64({3, 2, 2}, {0, 1, 1, 0, 0, 1, 1, 0, 0, 1, 1, 0})));
}

TEST_CASE_METHOD(Examples, "vmap maps any axes, and repeats what the examples share", "[vmap]") {
  const MappedFunction scaled = [&](const Variables& v) { return Variables{v[0] * v[1], sum(w)}; };
  const Variables results = vmap(scaled, {x, w}, {.inAxes = {-1, 0}, .outAxis = -1});
  CHECK_THAT(at(results[0]), CloseTo(f64({3, 2}, {1, -2, 4, -3, -5, -6})));
  CHECK_THAT(at(results[1]), CloseTo(f64({0, 0})));
}

TEST_CASE_METHOD(Examples, "mapped axes of unequal size are named", "[vmap]") {
  const MappedFunction added = [](const Variables& v) { return Variables{v[0] + v[1]}; };
  const SDVariable three = sd.constant("three", f64({1, 2, 3}));
  const size_t before = Graph::of(x).valueCount();
  CHECK_FAILS(vmap(added, {w, three}),
              R"(the mapped axes of "w" and "three" must have one size, but they are 2 and 3)");
  CHECK_FAILS(vmap(added, {x, w}, {.inAxes = {2, 0}}), R"(cannot map "x", which is f64[n,2])");
  CHECK_FAILS(vmap(added, {x, w}, {.inAxes = {0}}), "there are 2 arguments, but 1 axes to map");
  CHECK_FAILS(vmap(added, {}), "needs an argument");
  CHECK(Graph::of(x).valueCount() == before);

  const SDVariable sums = vmap(added, {x, sd.placeHolder("y", DType::f64, {"m"})})[0];
  feeds["y"] = f64({10, 20, 30});
  CHECK_THAT(at(sums), CloseTo(f64({3, 2}, {11, 12, 24, 23, 25, 36})));
  feeds["y"] = f64({10});
  CHECK_FAILS(at(sums), R"(the mapped axes of "x" and "y" must have one size, but they are 3 and 1)");
}

TEST_CASE_METHOD(Examples, "each example takes its own branch", "[vmap]") {
  const SDVariable roots =
      vmap([](Var row) { return ifCond(min(row) > 0, [&] { return sqrt(row * 4); }, [&] { return -row; }); }, x);
  CHECK_FALSE(hasScan());
  feeds["x"] = f64({2, 2}, {1, 4, -5, 6});
  CHECK_THAT(at(roots), CloseTo(f64({2, 2}, {2, 4, 5, -6})));
  CHECK_THAT(at(grad(roots, x)), CloseTo(f64({2, 2}, {1, 0.5, -1, -1})));

  // The other example's index is out of range.
  const auto picked = [&](Var row) {
    const SDVariable index = castTo(min(row), DType::i64);
    return ifCond(index >= 0, [&] { return gather(w, index); }, [&] { return sum(row); });
  };
  CHECK_THAT(at(vmap(picked, x)), CloseTo(f64({-1, 1})));
}

TEST_CASE_METHOD(Examples, "each example takes its own number of steps, also in its gradient", "[vmap]") {
  const auto power = [](Var row) {
    return whileLoop(
        {row}, [](const Variables& s) { return max(s[0]) < 5; },
        [&](const Variables& s) { return Variables{s[0] * row}; })[0];
  };
  CHECK_THAT(at(vmap(power, x)), CloseTo(f64({3, 2}, {1, 8, 16, 9, -5, 6})));
  const Tensor slopes = f64({3, 2}, {3, 12, 8, 6, 1, 1});
  CHECK_THAT(at(vmap([&](Var row) { return grad(power(row), row); }, x)), CloseTo(slopes));
  CHECK_THAT(at(grad(vmap(power, x), x)), CloseTo(slopes));
}

TEST_CASE_METHOD(Examples, "sizes within the function may differ between examples", "[vmap]") {
  CHECK_THAT(at(vmap([](Var row) { return sum(booleanMask(row, row > 1)); }, x)), CloseTo(f64({2, 7, 6})));
  CHECK_FAILS(at(vmap([](Var row) { return booleanMask(row, row > 1); }, x)), "cannot be stacked");
}

TEST_CASE_METHOD(Examples, "each example has random draws of its own, which its gradient sees", "[vmap]") {
  const SDVariable noisy = vmap([](Var row) { return row * random::uniform(shape(row), 0, 1, DType::f64); }, x);
  const SDVariable draws = (noisy / x).rename("draws");
  const TensorMap results = sd.output(feeds, {draws, grad(noisy, x).rename("slopes")});
  const std::span<const double> numbers = results.at("draws").values<double>();
  CHECK(std::set(numbers.begin(), numbers.end()).size() == 6);
  CHECK_THAT(results.at("slopes"), CloseTo(results.at("draws")));
}

TEST_CASE_METHOD(Examples, "an example of NaN that is masked stays out of the weights' gradient", "[vmap]") {
  feeds["x"] = f64({2, 2}, {1, 2, kNan, kNan});
  const SDVariable matrix = sd.var("matrix", f64({2, 2}, {1, 0, 0, 1}));
  const bool isOnRight = GENERATE(true, false);
  const auto cost = [&](Var row) { return sum(square(isOnRight ? mmul(matrix, row) : mmul(row, matrix))); };
  const SDVariable isValid = isFinite(sum(x, {1}));
  const Tensor expected = f64({2, 2}, {2, 4, 4, 8});
  CHECK_THAT(at(grad(where(isValid, vmap(cost, x), 0), matrix)), CloseTo(expected));

  const MappedFunction slope = [&](const Variables& v) { return Variables{grad(where(v[1], cost(v[0]), 0), matrix)}; };
  CHECK_THAT(at(sum(vmap(slope, {x, isValid})[0], {0})), CloseTo(expected));
  const SDVariable padding = get(x, {SDIndex::point(1)});
  CHECK_THAT(at(grad(where(isFinite(sum(padding)), cost(padding), 0), matrix)), CloseTo(f64({2, 2}, {0, 0, 0, 0})));
}

TEST_CASE_METHOD(Examples, "a custom gradient holds under vmap", "[vmap]") {
  const auto ruled = [&](Var row) {
    return customGradient(row, {row, w}, [&](Var /*value*/, Var g) { return Variables{g * w, g * row}; });
  };
  const Variables found = gradients(vmap(ruled, x), {x, w});
  CHECK_THAT(at(found[0]), CloseTo(f64({3, 2}, {1, -1, 1, -1, 1, -1})));
  CHECK_THAT(at(found[1]), CloseTo(f64({0, 11})));
}

TEST_CASE_METHOD(Examples, "a custom op runs for each example, unless it takes batches", "[vmap]") {
  CustomOpDefinition batched = squaring("local.BatchedSquare");
  batched.takesBatches = true;
  batched.forward = [](const TangentArguments& a) { return Variables{2 * a.inputs[0] * a.tangents[0]}; };
  static const CustomOp kSingle(squaring("local.SingleSquare"));
  static const CustomOp kBatched(batched);
  for (const auto& [op, calls] : {std::pair(&kSingle, 3), std::pair(&kBatched, 1)}) {
    const SDVariable squares = vmap([&](Var row) { return (*op)({row})[0]; }, x);
    kernelCalls = 0;
    CHECK_THAT(at(squares), CloseTo(f64({3, 2}, {1, 4, 16, 9, 25, 36})));
    CHECK(kernelCalls == calls);
  }
  // It has no gradient rule, so even one row takes forward mode.
  CHECK_THAT(at(jacobian(sum(kBatched({w})[0]), w)), CloseTo(f64({2, -2})));
  CHECK_FAILS(jvp(kSingle({w})[0], w, w), "there is no gradient rule for local.SingleSquare");
}

TEST_CASE("the usual layers and their gradients are batched without a scan", "[vmap]") {
  SameDiff sd;
  const SDVariable images = sd.placeHolder("images", DType::f32, {"n", 1, 2, 6, 6});
  const SDVariable filters = sd.var("filters", randomTensor(DType::f32, {4, 2, 3, 3}, 1));
  const auto slope = [&](Var image) {
    const SDVariable features = cnn::maxPooling2d(nn::relu(cnn::conv2d(image, filters)), {.kernel = {2, 2}});
    const SDVariable rows = reshape(features, {4, -1});
    const SDVariable scores = nn::softmax(mmul(rows, transpose(rows)));
    return grad(logSumExp(concat({scores, cumsum(get(scores, {SDIndex::interval(1, 3)}), 1)}, 0)), image);
  };
  vmap(slope, images);
  CHECK(countOf(Graph::of(images), "scan") == 0);
}
