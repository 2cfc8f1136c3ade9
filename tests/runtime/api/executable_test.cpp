#include <array>
#include <thread>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/loss.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Layer {
  static TensorMap batch(int64_t rows) { return {{"x", randomTensor(DType::f32, {rows, 40}, rows)}}; }

  Tensor opByOp(const TensorMap& feeds) {
    sd.setCompileOptions({.optimize = false});
    return sd.outputSingle(feeds, y);
  }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f32, {"batch", 40});
  SDVariable w = sd.var("w", DType::f32, {40, 40}, init::xavier());
  SDVariable b = sd.var("b", DType::f32, {40}, init::uniform(-1, 1));
  SDVariable y = tanh(mmul(x, w * 2) + b).rename("y");
};

}  // namespace

TEST_CASE_METHOD(Layer, "weights are derived and packed again when they change", "[runtime]") {
  const Executable executable = sd.compile({y});
  const Tensor before = executable.run(batch(8)).at("y");
  executable.run(batch(3));
  w.setArray(randomTensor(DType::f32, {40, 40}, 5, {-0.1, 0.1}));
  for (const int64_t rows : {8, 3, 5}) CHECK_THAT(executable.run(batch(rows)).at("y"), CloseTo(opByOp(batch(rows))));
  CHECK_THAT(before, !CloseTo(opByOp(batch(8))));
}

TEST_CASE_METHOD(Layer, "an executable outlives its graph and ignores later edits", "[runtime]") {
  const Executable executable = sd.compile({y});
  const Tensor expected = opByOp(batch(2));
  y.rename("other");
  x = w = b = y = SDVariable();
  sd = SameDiff();
  CHECK_THAT(executable.run(batch(2)).at("y"), CloseTo(expected));
}

TEST_CASE_METHOD(Layer, "results go into the caller's memory", "[runtime]") {
  const Executable executable = sd.compile({y});
  const std::array inputs = {batch(2).at("x")};
  std::vector<float> memory(80);
  std::array outputs = {Tensor::borrow<float>({2, 40}, memory)};
  executable.run(inputs, outputs);
  CHECK_THAT(Tensor::from<float>({2, 40}, memory), CloseTo(opByOp(batch(2))));

  const std::array longer = {batch(3).at("x")};
  CHECK_FAILS(executable.run(longer, outputs), "output 0 is f32[3,40], but the memory given for it is f32[2,40]");
  CHECK_FAILS(executable.run(inputs, {}), "room for 0 outputs");
  CHECK_FAILS(executable.run({}, outputs), "got 0 inputs");
}

TEST_CASE_METHOD(Layer, "an output tensor is reused, but a copy of it is not overwritten", "[runtime]") {
  const Executable executable = sd.compile({y});
  std::array<Tensor, 1> outputs;
  executable.run(std::array{batch(2).at("x")}, outputs);
  const std::byte* address = outputs[0].bytes().data();
  executable.run(std::array{batch(2).at("x")}, outputs);
  CHECK(outputs[0].bytes().data() == address);

  const Tensor kept = outputs[0];
  executable.run(std::array{Tensor::zeros(DType::f32, {2, 40})}, outputs);
  CHECK_THAT(kept, CloseTo(opByOp(batch(2))));
}

TEST_CASE_METHOD(Layer, "one buffer may be both input and output", "[runtime]") {
  const Executable executable = sd.compile({mmul(x, w).rename("next")});
  const Tensor expected = executable.run({{"x", executable.run(batch(4)).at("next")}}).at("next");
  std::array state = {batch(4).at("x")};
  executable.run(state, state);
  const std::span<float> memory = state[0].mutableValues<float>();
  std::array view = {Tensor::borrow<float>({4, 40}, memory)};
  executable.run(std::array{Tensor::borrow<const float>({4, 40}, memory)}, view);
  CHECK_THAT(state[0], equalTo(expected));
}

TEST_CASE_METHOD(Layer, "outputs may repeat, or be inputs, variables and views", "[runtime]") {
  const TensorMap results = sd.output(batch(1), {y, identity(y).rename("again"), x, b, transpose(y).rename("column")});
  CHECK_THAT(results.at("again"), equalTo(results.at("y")));
  CHECK_THAT(results.at("column"), equalTo(results.at("y").reshape({40, 1})));
  CHECK_THAT(results.at("x"), equalTo(batch(1).at("x")));
  CHECK_THAT(results.at("b"), equalTo(b.getArr()));
}

TEST_CASE_METHOD(Layer, "many threads run one executable, on more sizes than it keeps plans for", "[runtime]") {
  constexpr int kSizes = 5;
  sd.setCompileOptions({.planCacheSize = 3});
  const Executable executable = sd.compile({y});
  std::vector<Tensor> expected;
  for (int rows = 0; rows < kSizes; ++rows) expected.push_back(opByOp(batch(rows)));

  std::array<std::string, 6> faults;
  {
    std::vector<std::jthread> threads;
    for (size_t t = 0; t < faults.size(); ++t) {
      threads.emplace_back([&, t] {
        for (size_t i = t; i < t + 40; ++i) {
          faults[t] += difference(executable.run(batch(i / 4 % kSizes)).at("y"), expected[i / 4 % kSizes]);
        }
      });
    }
  }
  CHECK(faults == decltype(faults){});
}

TEST_CASE_METHOD(Layer, "an executable stays usable after a fault in a kernel", "[runtime]") {
  const SDVariable cost = loss::sparseSoftmaxCrossEntropy(x, sd.placeHolder("label", DType::i64, {"batch"}));
  const Executable executable = sd.compile({cost.rename("cost")});
  const Tensor zeros = Tensor::zeros(DType::f32, {2, 40});
  CHECK_FAILS(executable.run({{"x", zeros}, {"label", i64({0, 40})}}), "40");
  CHECK_THAT(executable.run({{"x", zeros}, {"label", i64({0, 39})}}).at("cost"), CloseTo(f32({}, {3.68887945})));
}

TEST_CASE_METHOD(Layer, "a run has no more kernels than the work needs", "[runtime]") {
  const auto kernels = [&](const VariableList& outputs) { return sd.compile(outputs).profile(batch(16), 1).size(); };
  CHECK(kernels({mmul(x, transpose(exp(w))) + b}) == 1);
  CHECK(kernels({y}) <= 2);
  const SDVariable chain = sum(atan(x) * sin(x * 0.5) + log(square(x) + 1));
  CHECK(kernels({chain, grad(chain, x)}) == 1);
}
