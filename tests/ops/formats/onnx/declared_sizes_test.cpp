// ONNX Runtime does not hold a file to its names for sizes, nor to the shapes of its outputs and other values.

#include <dodiff/arithmetic.h>
#include <dodiff/evaluation.h>
#include <dodiff/grad.h>
#include <dodiff/reduce.h>
#include <dodiff/session.h>

#include "graph/io/files.h"
#include "tests/ops/formats/onnx/suite.h"
#include "tests/ops/formats/onnx/text_model.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

const std::string kJoins = R"((float[length] a, float[length] b) => (float[length] y, int64[1] more) {
  y = Concat<axis = 0>(a, b)  m = Shape(a)  n = Shape(b)  more = Sub(m, n) })";
const std::string kMultiplies = "(float[n] a, float[n] b) => (float[n] y) { y = Mul(a, b) }";

/// The mean square of `w * (sum(a) + sum(b)) - target`, for rows of a and b whose lengths have these names.
SameDiff regression(const std::string& lengthOfB, const TrainingConfig& config) {
  SameDiff sd = imported("(float[batch,length] a, float[batch," + lengthOfB + R"(] b, float[batch,1] target)
    => (float loss) <float[1] w = {0.5}, int64[1] last = {1}> {
    both = Concat<axis = 1>(a, b)  total = ReduceSum(both, last)  y = Mul(total, w)  error = Sub(y, target)
    squares = Mul(error, error)  loss = ReduceMean<keepdims = 0>(squares) })");
  sd.setTrainingConfig(config);
  return sd;
}

TensorMap rows(int64_t count, int64_t lengthOfB) {
  return {{"a", randomTensor(DType::f32, {count, 3}, 1)},
          {"b", randomTensor(DType::f32, {count, lengthOfB}, 2)},
          {"target", randomTensor(DType::f32, {count, 1}, 3)}};
}

}  // namespace

TEST_CASE("one name for two lengths refuses no good data, also after a save", "[onnx][declared-sizes]") {
  const std::string form = GENERATE("", ".onnx", ".ddg", ".txtpb");
  const ScratchFolder folder;
  SameDiff sd = imported(kJoins);
  if (!form.empty()) {
    sd.save(folder / ("model" + form));
    sd = SameDiff::load(folder / ("model" + form));
  }
  CHECK(sd.getVariable("b").getShape() == Shape{"length"});
  CHECK(sd.getVariable("y").getShape() == Shape{Dim("length") * 2});
  const Executable executable = sd.compile({"y", "more"});
  for (const int64_t length : {1, 3, 2}) {
    const TensorMap feeds = {{"a", Tensor::ones(DType::f32, {3})}, {"b", Tensor::ones(DType::f32, {length})}};
    const TensorMap results = executable.run(feeds);
    CHECK_THAT(results.at("y"), equalTo(Tensor::ones(DType::f32, {3 + length})));
    CHECK_THAT(results.at("more"), equalTo(i64({3 - length})));
    CHECK(!executable.findDifference(feeds));
  }
}

TEST_CASE("lengths that do not fit the graph are named with their declaration", "[onnx][declared-sizes]") {
  const SameDiff sd = imported(kMultiplies);
  const auto run = [&](const Tensor& b) { return sd.outputSingle({{"a", f32({1, 2, 3})}, {"b", b}}, "y"); };
  CHECK_FAILS(
      run(f32({1, 2})),
      R"(input "b" is f32[2], but its file declares f32[n], and axis 0 of input "a" makes that size 3: mul "y")");
  CHECK_FAILS(run(f32({1, 1}, {1})), R"(input "b" is f32[1,1], but it needs f32[n])");
  CHECK_THAT(run(f32({2})), equalTo(f32({2, 4, 6})));
}

TEST_CASE("a placeholder that is added to an imported model keeps to its name", "[onnx][declared-sizes]") {
  SameDiff sd = imported(kMultiplies);
  const SDVariable z = sd.getVariable("y") + sd.placeHolder("c", DType::f32, {"n"});
  CHECK_FAILS(sd.outputSingle({{"a", f32({1, 2})}, {"b", f32({1, 2})}, {"c", f32({1})}}, z), "but it needs f32[n]");
  CHECK_FAILS(sd.outputSingle({{"a", f32({1, 2})}, {"b", f32({1})}, {"c", f32({1})}}, z), "but it needs f32[n]");
}

TEST_CASE("a branch on whether two lengths of one name are equal follows the feeds", "[onnx][declared-sizes]") {
  const SameDiff sd = imported(R"((float[n] a, float[n] b) => (float[n] y) {
    m = Size(a)  k = Size(b)  difference = Sub(m, k)  differs = Cast<to = 9>(difference)
    y = If(differs) <then_branch = t () => (float[n] u) { u = Neg(a) },
                     else_branch = e () => (float[n] v) { v = Identity(a) }> })");
  CHECK_THAT(sd.outputSingle({{"a", f32({1, 2})}, {"b", f32({0, 0})}}, "y"), equalTo(f32({1, 2})));
  CHECK_THAT(sd.outputSingle({{"a", f32({1, 2})}, {"b", f32({0})}}, "y"), equalTo(f32({-1, -2})));
}

TEST_CASE("a difference of namesakes is computed inside a branch, also after a save", "[onnx][declared-sizes]") {
  const ScratchFolder folder;
  const std::filesystem::path file = folder / GENERATE("model.onnx", "model.ddg");
  imported(R"((float[n] a, float[n] b, bool c) => (int64 y) {
    y = If(c) <then_branch = t () => (int64 u) { m = Size(a)  k = Size(b)  u = Sub(m, k) },
               else_branch = e () => (int64 v) { v = Size(b) }> })")
      .save(file);
  const SameDiff sd = SameDiff::load(file);
  CHECK(sd.getVariable("b").getShape() == Shape{"n"});
  const TensorMap feeds = {{"a", f32({1, 2, 3})}, {"b", f32({0})}, {"c", Tensor::ones(DType::boolean, {})}};
  CHECK(sd.outputSingle(feeds, "y").item<int64_t>() == 2);
}

TEST_CASE("an export keeps the nodes that do nothing for equal namesakes", "[onnx][declared-sizes]") {
  SameDiff sd = imported(R"((float[n] a, float[n] b) => (float total, float[n] y) {
    sizes = Shape(a)  wide = Expand(b, sizes)  total = ReduceSum<keepdims = 0>(wide)  y = Mul(a, b) })");
  sd.setOutputs({"total", grad(sd.getVariable("y"), sd.getVariable("b")).rename("slope")});
  const ScratchFolder folder;
  sd.save(folder / "model.onnx");
  const TensorMap results =
      SameDiff::load(folder / "model.onnx").output({{"a", f32({1, 2, 3})}, {"b", f32({5})}}, {"total", "slope"});
  CHECK(results.at("total").item<float>() == 15);
  CHECK_THAT(results.at("slope"), equalTo(f32({6})));
}

TEST_CASE("derivatives follow a broadcast between axes of one name", "[onnx][declared-sizes]") {
  SameDiff sd = imported(kMultiplies);
  const TensorMap feeds = {{"a", f32({1, 2, 3})}, {"b", f32({2})}};
  const TensorMap gradients = sd.calculateGradients(feeds, "y", {"a", "b"});
  CHECK_THAT(gradients.at("a"), equalTo(f32({2, 2, 2})));
  CHECK_THAT(gradients.at("b"), equalTo(f32({6})));
  const SDVariable y = sd.getVariable("y");
  const SDVariable b = sd.getVariable("b");
  CHECK_THAT(sd.outputSingle(feeds, grad(y, b)), equalTo(f32({6})));
  // A Jacobian is built as a diagonal if the declared sizes allow it.
  const SDVariable slopes = jacobian(y + b, b);
  CHECK_THAT(sd.outputSingle({{"a", f32({1, 2})}, {"b", f32({2, 2})}}, slopes), equalTo(f32({2, 2}, {2, 0, 0, 3})));
  CHECK_FAILS(sd.outputSingle(feeds, slopes), "this derivative was built for the declared sizes");
  sd.setOutputs({slopes});
  CHECK_NOTHROW(sd.save(ScratchFolder() / "slopes.onnx"));
}

TEST_CASE("a session's cache may have the name of the steps that it gains", "[onnx][declared-sizes]") {
  const SameDiff sd = imported(R"((float[batch,steps] x, float[batch,steps] past) => (float[batch,steps] present) {
    present = Concat<axis = 1>(past, x) })");
  Session session = sd.compile({"present"}).session({{"present", "past"}});
  session.run({{"x", f32({2, 1}, {1, 5})}});
  session.run({{"x", f32({2, 1}, {2, 6})}});
  session.run({{"x", f32({2, 1}, {3, 7})}});
  CHECK_THAT(session.state("past"), equalTo(f32({2, 3}, {1, 2, 3, 5, 6, 7})));
}

TEST_CASE("training on two lengths of one name is as with two names", "[onnx][declared-sizes]") {
  const TrainingConfig config{.updater = Adam{0.1}, .batchSize = 2, .accumulation = GENERATE(1, 2)};
  // Its lengths are equal in every third batch.
  const BatchSource source = [](const BatchRequest& request) {
    return request.index < 6 ? std::optional(rows(2, 2 + (request.index % 3))) : std::nullopt;
  };
  const auto figuresOf = [&](const std::string& lengthOfB, const DataSet& data) {
    SameDiff sd = regression(lengthOfB, config);
    const History history = sd.fit(data, {.epochs = 2, .validation = data});
    std::vector<double> figures = history.stepLosses;
    figures.insert(figures.end(), history.validationLosses.begin(), history.validationLosses.end());
    RegressionEvaluation errors;
    sd.evaluate(data, "y", "target", {errors});
    figures.insert(figures.end(), {errors.meanSquaredError(), sd.fitBatch(rows(3, 3)), sd.fitBatch(rows(3, 1)),
                                   sd.minimize("loss", {"w"}, rows(3, 1)).value});
    return f32(figures);
  };
  for (const DataSet& data : {DataSet(rows(7, 2)), DataSet(source)})
    CHECK_THAT(figuresOf("length", data), CloseTo(figuresOf("other", data)));

  TensorMap wrong = rows(2, 3);
  wrong["b"] = rows(3, 3).at("b");
  CHECK_FAILS(regression("length", config).fitBatch(wrong), R"(input "b" is f32[3,3], but its file declares)");
}

TEST_CASE("the declared shapes of outputs and other values refuse nothing", "[onnx][declared-sizes]") {
  const SameDiff sd = imported(R"((float[n] x, int64[rank] sizes) => (float[n,7] y) <float[5] t, float u> {
    t = Neg(x)  u = Reshape(t, sizes)  y = Neg(u) })");
  CHECK_THAT(sd.outputSingle({{"x", f32({1, 2})}, {"sizes", i64({1, 1, 2})}}, "y"), equalTo(f32({1, 1, 2}, {1, 2})));
}

TEST_CASE("no case of ONNX's suite gives other values if all its sizes have one name", "[.][one-name]") {
  const auto withAllSizes = [&](const std::string& name, const std::string& size) {
    onnx::ModelProto model;
    REQUIRE(model.ParseFromString(readFile(suiteModel(name))));
    for (onnx::ValueInfoProto& input : *model.mutable_graph()->mutable_input()) {
      if (!input.type().tensor_type().has_shape() || input.type().tensor_type().elem_type() != onnx::TensorProto::FLOAT)
        continue;
      for (auto& dim : *input.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim())
        dim.set_dim_param(size);
    }
    try {
      return SuiteCase(name).differenceOf(imported(model));
    } catch (const Error& error) {
      return std::string("refused: ") + error.what();
    }
  };
  for (const std::string& name : suiteCaseNames()) {
    CAPTURE(name);
    if (!withAllSizes(name, "?").empty()) continue;
    const std::string fault = withAllSizes(name, "n");
    CAPTURE(fault);
    // Attention decides on import whether heads are grouped and whether a mask is short.
    CHECK((fault.empty() || (name.starts_with("node/test_attention") && fault.starts_with("refused"))));
  }
}
