#include <dodiff/dodiff.h>

#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "tests/passes/sketch.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Var = const SDVariable&;

struct Model {
  SDVariable input(const std::string& name, const Sizes& sizes, const std::optional<Shape>& shape = {}) {
    feeds[name] = randomTensor(DType::f64, sizes, feeds.size());
    return sd.placeHolder(name, DType::f64, shape.value_or(toShape(sizes)));
  }
  Tensor at(Var value) const { return sd.outputSingle(feeds, value); }

  /// By one gradient for each element of y.
  Tensor plainJacobian(Var y, Var x) const {
    const SDVariable positions = range(size(y));
    const ScanBody row = [&](const Variables& /*states*/, const Variables& chosen) {
      return ScanResult{.outputs = {grad(where(reshape(positions, shape(y)) == chosen[0], y, 0), x)}};
    };
    return at(reshape(scan({}, {positions}, row).outputs[0], concat({shape(y), shape(x)}, 0)));
  }

  /// Of all values that have been built.
  int64_t largestCount() const {
    int64_t largest = 0;
    anyNode(Graph::of(sd.getVariable(feeds.begin()->first)), [&](const Graph& graph, const Node& node) {
      const Type& type = graph.type(node.outputs[0]);
      if (type.isConcrete()) largest = std::max(largest, elementCount(type.sizes()));
      return false;
    });
    return largest;
  }

  SameDiff sd;
  TensorMap feeds;
};

}  // namespace

TEST_CASE_METHOD(Model, "a Jacobian takes the mode with fewer passes", "[jacobian]") {
  const bool isTall = GENERATE(true, false);
  const SDVariable x = input("x", {isTall ? 2 : 50});
  const SDVariable hidden = tanh(mmul(x, input("a", {isTall ? 2 : 50, 200})));
  const SDVariable y = nn::softmax(mmul(hidden, input("b", {200, isTall ? 50 : 2})));
  const SDVariable found = jacobian(y, x);
  const Graph& graph = Graph::of(x);
  for (const Node& node : graph.nodes()) {
    if (!node.isLeaf() && !node.op->view) CHECK(elementCount(graph.type(node.outputs[0]).sizes()) <= int64_t{2} * 200);
  }
  CHECK_THAT(at(found), CloseTo(plainJacobian(y, x)));
}

TEST_CASE_METHOD(Model, "with free sizes the mode follows each call", "[jacobian]") {
  const SDVariable x = input("x", {3}, Shape{"n"});
  const SDVariable y = cumsum(sin(mmul(input("a", {5, 3}, Shape{"m", "n"}), exp(x))), 0);
  const SDVariable found = jacobian(y, x);
  CHECK(found.getShape() == Shape{"m", "n"});
  const ScratchFolder folder;
  sd.setOutputs({identity(found).rename("found")});
  sd.save(folder / "jacobian.onnx");
  for (const int64_t rows : {5, 2, 1}) {
    feeds["a"] = randomTensor(DType::f64, {rows, 3}, 7);
    CHECK_THAT(at(found), CloseTo(plainJacobian(y, x)));
    CHECK_THAT(SameDiff::load(folder / "jacobian.onnx").outputSingle(feeds, "found"), CloseTo(at(found)));
  }
}

TEST_CASE_METHOD(Model, "one pass serves all examples of a Jacobian by the weights", "[jacobian]") {
  const SDVariable w = input("w", {6, 5});
  const SDVariable sequences = input("x", {40, 3, 6});
  const SDVariable losses = logSumExp(mmul(tanh(mmul(sequences, w)), input("v", {5, 4})), {1, 2});
  const SDVariable found = jacobian(losses, w);
  CHECK(largestCount() == int64_t{40} * 6 * 5);
  CHECK_THAT(at(found), CloseTo(plainJacobian(losses, w)));

  // One example's NaN stays in its own row.
  feeds["x"].mutableValues<double>()[0] = kNan;
  CHECK_THAT(at(sum(castTo(isNaN(found), DType::i64))), equalTo(i64({}, {30})));
}

TEST_CASE_METHOD(Model, "the same holds beside a regularizer, and through running sums and picked elements",
                 "[jacobian]") {
  const SDVariable w = input("w", {6, 5});
  const SDVariable picks = sd.constant(randomTensor(DType::i64, {40, 1}, 1, {0, 5}));
  const SDVariable losses = gatherElements(cumsum(tanh(mmul(input("x", {40, 6}), w)), 1), picks, 1);
  const SDVariable y = reshape(concat({losses, reshape(sum(w * w), {1, 1})}, 0), {-1});
  const SDVariable found = jacobian(y, w);
  CHECK(largestCount() == int64_t{41} * 6 * 5);
  CHECK_THAT(at(found), CloseTo(plainJacobian(y, w)));
}

TEST_CASE_METHOD(Model, "the same holds for the filters of a convolution", "[jacobian]") {
  const SDVariable filters = input("filters", {3, 2, 2, 2});
  const SDVariable losses = sum(square(cnn::conv2d(input("x", {20, 2, 3, 3}), filters)), {1, 2, 3});
  const SDVariable found = jacobian(losses, filters);
  CHECK(largestCount() == int64_t{20} * 24);
  CHECK_THAT(at(found), CloseTo(plainJacobian(losses, filters)));
}

TEST_CASE_METHOD(Model, "a Jacobian follows a constant that gives an axis", "[jacobian]") {
  const SDVariable x = input("x", {3, 3});
  const SDVariable y = sum(square(x), sd.constant("axis", i64({1})));
  const SDVariable found = jacobian(y, x);
  CHECK_THAT(at(found), CloseTo(plainJacobian(y, x)));
  feeds["axis"] = i64({0});
  CHECK_THAT(at(found), CloseTo(plainJacobian(y, x)));
}

TEST_CASE_METHOD(Model, "the passes run in chunks where memory demands", "[jacobian]") {
  const SDVariable x = input("x", {101}, GENERATE(Shape{101}, Shape{"n"}));
  const SDVariable loss = sum(sin(expandDims(x, {1}) * x));
  const Tensor expected = plainJacobian(grad(loss, x), x);
  // All passes at once would take 8 MB for one value.
  const ScopedLimits limits({.memoryBytes = 7'000'000});
  CHECK_THAT(at(hessian(loss, x)), CloseTo(expected));
}

TEST_CASE_METHOD(Model, "a Jacobian past the limit on memory is named before anything is built", "[jacobian]") {
  const SDVariable x = input("x", {1000});
  const SDVariable y = sin(x);
  const SDVariable free = input("free", {1000}, Shape{"n"});
  const SDVariable later = jacobian(cumsum(free, 0), free).rename("later");
  const ScopedLimits limits({.memoryBytes = 1'000'000});
  const size_t before = Graph::of(x).valueCount();
  CHECK_FAILS(jacobian(y, x), R"(the derivatives of f64[1000] by "x", which is f64[1000], would take 8000000 bytes)");
  CHECK_FAILS(hessian(y, x), "over the limit of 1000000");
  CHECK(Graph::of(x).valueCount() == before);
  CHECK_FAILS(at(later), "over the limit of 1000000");
}

TEST_CASE_METHOD(Model, "a direction of zero moves nothing, even at an infinite slope", "[jacobian]") {
  const SDVariable x = sd.constant("x", f64({0, 4}));
  const SDVariable y = cumsum(concat({sqrt(x), x}, 0), 0);
  CHECK_THAT(at(jvp(y, x, sd.constant(f64({0, 1})))), CloseTo(f64({0, 0.25, 0.25, 1.25})));
  CHECK_THAT(at(get(jacobian(y, x), {SDIndex::all(), SDIndex::point(1)})), CloseTo(f64({0, 0.25, 0.25, 1.25})));
  CHECK_THAT(at(hessian(where(x > 0, sqrt(x), 0), x)), CloseTo(f64({2, 2}, {0, 0, 0, -1.0 / 32})));
}

TEST_CASE_METHOD(Model, "a Hessian has a row for each element of the gradient, symmetric or not", "[jacobian]") {
  const SDVariable x = sd.constant("x", f64({1, 2}));
  const SDVariable loss = get(x, {SDIndex::point(0)}) * customGradient(sum(x), {x}, [&](Var, Var g) {
                            return Variables{g * x * sd.constant(f64({0, 3}))};
                          });
  CHECK_THAT(at(hessian(loss, x)), CloseTo(plainJacobian(grad(loss, x), x)));
}

TEST_CASE_METHOD(Model, "a rule that clips its gradient is applied as reverse mode applies it", "[jacobian]") {
  const SDVariable x = sd.constant("x", f64({1}));
  const SDVariable clipped = customGradient(x, {x}, [](Var, Var g) { return Variables{clipByValue(g, -1, 1)}; });
  CHECK_THAT(at(jacobian(clipped * sd.constant(f64({0.5, 2, -3})), x)), CloseTo(f64({3, 1}, {0.5, 1, -1})));
}

TEST_CASE_METHOD(Model, "so is any other rule that is not linear", "[jacobian]") {
  const SDVariable x = sd.constant("x", f64({1, 2}));
  const std::vector<std::function<SDVariable(Var)>> rules = {
      [](Var g) { return round(g * 16) / 16; }, [](Var g) { return castTo(castTo(g, DType::i32), DType::f64); },
      [&](Var g) { return g + x; }, [](Var g) { return g * g; }, [](Var g) { return maximum(g, 1); }};
  for (const auto& rule : rules) {
    const SDVariable y = 5 * customGradient(x, {x}, [&](Var, Var g) { return Variables{rule(g)}; });
    CHECK_THAT(at(jacobian(y, x)), CloseTo(plainJacobian(y, x)));
  }
}

TEST_CASE_METHOD(Model, "forward mode takes all directions through one scan", "[jacobian]") {
  const SDVariable rates = input("rates", {2});
  const ScanBody step = [&](const Variables& states, const Variables& items) {
    const SDVariable next = states[0] + (0.1 * sin(sum(states[0] * rates))) + items[0];
    return ScanResult{{next}, {next}};
  };
  const SDVariable path = scan({sd.constant(f64({1, 2}))}, {input("pushes", {30, 2})}, step).outputs[0];
  const SDVariable found = jacobian(path, rates);
  CHECK(countOf(Graph::of(rates), "scan") == 2);
  CHECK(largestCount() == int64_t{30} * 2 * 2);
  CHECK_THAT(at(found), CloseTo(plainJacobian(path, rates)));
}
