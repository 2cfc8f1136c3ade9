#include <fmt/format.h>

#include <dodiff/dodiff.h>

#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// A model from x to y. In its text, `#` stands for the batch size.
SameDiff withBatchOf(int64_t batch, std::string text, const std::map<std::string, Shape>& shapes = {}) {
  for (size_t at = 0; (at = text.find('#')) != std::string::npos;) text.replace(at, 1, std::to_string(batch));
  const ScratchFolder folder;
  return SameDiff::load(folder.write("model.onnx", onnxModel(text).SerializeAsString()), {.shapes = shapes});
}

Tensor resultOf(const SameDiff& model, const Sizes& shape) {
  return model.outputSingle({{"x", randomTensor(DType::f32, shape, 1)}}, "y");
}

struct BatchCase {
  Shape shape;
  std::string text;
};

const std::vector<BatchCase> kBatchCases = {
    // view(batch, -1) after a convolution
    {{"batch", 1, 3}, R"((float[#,1,3] x) => (float[?,?] y) <float[2,1,2] w = {1, 2, 3, 4}, int64[2] s = {#, -1}> {
        a = Conv(x, w)  b = Reshape(a, s)  y = Softmax(b) })"},
    // A class token, and heads that are merged with the batch behind the sequence
    {{"batch", 2, 4},
     R"((float[#,2,4] x) => (float[?,?,?] y) <float[1,1,4] token = {1, 2, 3, 4}, int64[3] e = {#, 1, 4},
                          int64[3] heads = {3, -1, 2}, int64[2] rows = {-1, 4}, int64[3] back = {3, #, 4}> {
        t = Expand(token, e)  a = Concat<axis = 1>(t, x)  b = Transpose<perm = [1, 0, 2]>(a)  c = Reshape(b, heads)
        q = Transpose<perm = [1, 0, 2]>(c)  k = Transpose<perm = [1, 2, 0]>(c)  s = MatMul(q, k)  o = MatMul(s, q)
        p = Transpose<perm = [1, 0, 2]>(o)  r = Reshape(p, rows)  n = Softmax(r)  y = Reshape(n, back) })"},
    // The first state of a recurrent layer
    {{2, "batch", 1}, R"((float[2,#,1] x) => (float[?,?,?] y)
                         <float[1,3,1] w = {1, 2, 3}, float[1,3,1] r = {3, 1, 2}, int64[3] s = {1, #, 1}> {
        h = ConstantOfShape<value = float[1] {0.5}>(s)  all, y = GRU<hidden_size = 1>(x, w, r, , , h) })"},
    {{"batch", 1, 2}, R"((float[#,1,2] x) => (float[?,?,?] y) <int64[3] s = {#, 1, 5}> { y = Resize(x, , , s) })"},
    // x[arange(batch), 1], and a further result of a norm
    {{"batch", 2, 3}, R"((float[#,2,3] x) => (float[?,?] y)
                         <int64 zero = {0}, int64 count = {#}, int64 two = {2}, int64 one = {1}, int64[2] s = {-1, 3},
                          float[3] scale = {1, 1, 1}> {
        rows = Range(zero, count, one)  first = Mul(rows, two)  second = Add(first, one)  flat = Reshape(x, s)
        picked = Gather(flat, second)  normed, mean = LayerNormalization(picked, scale)  y = Add(normed, mean) })"},
};

}  // namespace

TEST_CASE("a freed batch gives what an export for that batch gives") {
  const ScratchFolder folder;
  for (const auto& [shape, text] : kBatchCases) {
    Sizes sizes;
    for (const Dim& size : shape) sizes.push_back(size.isNumber() ? size.number() : 5);
    const Tensor expected = resultOf(withBatchOf(5, text), sizes);
    for (const int64_t old : {1, 2}) {
      INFO(text << " from " << old);
      const SameDiff freed = withBatchOf(old, text, {{"x", shape}});
      CHECK_THAT(resultOf(freed, sizes), CloseTo(expected));
      for (const char* name : {"freed.ddg", "freed.onnx"}) {
        freed.save(folder / name);
        CHECK_THAT(resultOf(SameDiff::load(folder / name), sizes), CloseTo(expected));
      }
    }
  }
}

TEST_CASE("each example gets what a graph for one gives, whatever that does with its axes") {
  const auto freed = [](const std::string& nodes) {
    const std::string text = "(float[1,2] x) => (float y) <int64 zero = {0}, int64[1] flat = {2}> {" + nodes + "}";
    return withBatchOf(1, text, {{"x", {"batch", 2}}}).outputSingle({{"x", f32({2, 2}, {1, 2, 3, 5})}}, "y");
  };
  CHECK_THAT(freed("m = ReduceMax(x)  y = Div(x, m)"), CloseTo(f32({2, 2}, {0.5, 1, 0.6, 1})));
  CHECK_THAT(freed("a = Gather(x, zero)  y = CumSum(a, zero)"), equalTo(f32({2, 2}, {1, 3, 3, 8})));
  CHECK_THAT(freed("a = Reshape(x, flat)  y = CumSum(a, zero)"), equalTo(f32({2, 2}, {1, 3, 3, 8})));
  CHECK_THAT(freed("t = Transpose(x)  y = MatMul(x, t)"), equalTo(f32({2, 1}, {5, 34})));
  CHECK_THAT(freed("y = Concat<axis = 0>(x, x)"), equalTo(f32({2, 2, 2}, {1, 2, 1, 2, 3, 5, 3, 5})));
  CHECK_FAILS(freed("[\"odd\"] y = NonZero(x)"), "\"odd\"");
}

TEST_CASE("a batch of several is freed only where its examples stay apart, or are reduced") {
  const auto freed = [](const std::string& nodes) {
    const std::string text = "(float[2,1] x) => (float y) <float two = {2}, float[2,1] ramp = {1, 2}> {" + nodes + "}";
    return withBatchOf(2, text, {{"x", {"batch", 1}}}).outputSingle({{"x", f32({3, 1}, {1, 2, 6})}}, "y");
  };
  CHECK_THAT(freed("y = ReduceMean(x)"), equalTo(f32({1, 1}, {3})));
  CHECK_THAT(freed("s = ReduceSum(x)  n = Size(x)  f = Cast<to = 1>(n)  y = Div(s, f)"), equalTo(f32({1, 1}, {3})));
  CHECK_FAILS(freed("s = ReduceSum(x)  [\"mean\"] y = Div(s, two)"), "\"mean\"");
  CHECK_FAILS(freed("[\"across\"] y = Softmax<axis = 0>(x)"), "\"across\"");
  CHECK_FAILS(freed("y = Add(x, ramp)"), "\"ramp\" is f32[2,1], and is not known to be the same");
}

TEST_CASE("a freed model trains") {
  const std::string text = R"((float[#,2] x) => (float y) <float[2,1] w = {1, 2}, int64[1] s = {#}> {
      a = MatMul(x, w)  y = Reshape(a, s) })";
  SameDiff model = withBatchOf(1, text, {{"x", {"batch", 2}}});
  model.setTrainingConfig({Sgd{1}});
  CHECK(model.fitBatch({{"x", f32({2, 2}, {1, 2, 3, 4})}}) == 16);
  CHECK_THAT(model.getArrForVarName("w"), equalTo(f32({2, 1}, {-3, -4})));
}

TEST_CASE("a saved model keeps its loss, its batch norm and its dropout") {
  const ScratchFolder folder;
  const auto build = [](const Dim& batch) {
    SameDiff sd;
    const SDVariable x = sd.placeHolder("x", DType::f32, {batch, 2});
    const SDVariable scores = mmul(x, sd.var("w", f32({2, 3}, {1, 2, 3, 4, 5, 7})));
    nn::dropout(onesLike(scores), {.rate = 0.5, .always = true}).rename("noise");
    const auto vector = [&](const char* name) { return sd.var(name, f32({1, 1, 1})); };
    const SDVariable normed =
        nn::batchNorm(scores, vector("scale"), vector("bias"), vector("mean"), vector("variance"));
    sd.setLossVariables({loss::sparseSoftmaxCrossEntropy(normed, sd.placeHolder("label", DType::i64, {batch}))});
    return sd;
  };
  build(4).save(folder / "fixed.ddg");
  SameDiff freed = SameDiff::load(folder / "fixed.ddg", {.shapes = {{"x", {"batch", 2}}, {"label", {"batch"}}}});
  const TensorMap batch = {{"x", randomTensor(DType::f32, {6, 2}, 1)}, {"label", i64({0, 1, 2, 2, 1, 0})}};
  CHECK(freed.outputSingle(batch, "noise").shape() == Sizes{6, 3});
  CHECK(std::abs(freed.fitBatch(batch) - build("batch").fitBatch(batch)) < 1e-6);
}

TEST_CASE("other sizes are followed through reshapes") {
  const auto text = [](int64_t height, int64_t width) {
    return fmt::format(
        R"((float[#,2,{0},{1}] x) => (float y) <int64[3] a = {{#, 2, {2}}}, int64[4] b = {{#, 2, {0}, {1}}}>
        {{ flat = Reshape(x, a)  soft = Softmax(flat)  y = Reshape(soft, b) }})",
        height, width, height * width);
  };
  const Tensor expected = resultOf(withBatchOf(3, text(3, 5)), {3, 2, 3, 5});
  for (const Shape& shape : {Shape{3, 2, 3, 5}, Shape{"batch", 2, "height", "width"}})
    CHECK_THAT(resultOf(withBatchOf(1, text(4, 4), {{"x", shape}}), {3, 2, 3, 5}), CloseTo(expected));
}

TEST_CASE("a size that is built into a node is refused with its name") {
  const auto freed = [](const std::string& nodes) {
    const std::string constants = "<int64 last = {3}, float four = {4}, float[4] positions = {1, 2, 3, 4}>";
    withBatchOf(1, "(float[1,4] x) => (float y) " + constants + " {" + nodes + "}", {{"x", {1, "length"}}});
  };
  CHECK_FAILS(freed("[\"add\"] y = Add(x, positions)"), "\"add\"");
  CHECK_FAILS(freed("y = Gather<axis = 1>(x, last)"), "its position 3 is built for the old size 4");
  CHECK_FAILS(freed("s = ReduceSum(x)  y = Div(s, four)"), "its old number of terms");
}

TEST_CASE("a free size is narrowed in all inputs, and wrong shapes are refused") {
  const std::string text = "(float[n,2] x, float[n,2] other) => (float[n,2] y) { y = Add(x, other) }";
  CHECK(withBatchOf(1, text, {{"x", {3, 2}}}).getVariable("other").getShape() == Shape{3, 2});
  CHECK_FAILS(withBatchOf(1, text, {{"othr", {3, 2}}}), "did you mean \"other\"");
  CHECK_FAILS(withBatchOf(1, text, {{"x", {3}}}), "which is f32[n,2], the shape [3]");
  CHECK_FAILS(withBatchOf(1, text, {{"x", {-1, 2}}}), "the shape [-1,2]");
}
