// The order of steps, the memory budget, and frozen weights that are held once.

#include <catch2/generators/catch_generators.hpp>

#include <dodiff/dodiff.h>

#include "graph/tensor/convert.h"
#include "graph/tensor/random.h"
#include "runtime/exec/graph_executor.h"
#include "runtime/schedule/step_order.h"
#include "tests/passes/sketch.h"
#include "tests/runtime/network.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

namespace {

constexpr int64_t kWidth = 32;

size_t numberAfter(const std::string& text, std::string_view words) {
  REQUIRE_THAT(text, ContainsSubstring(std::string(words)));
  return std::stoull(text.substr(text.find(words) + words.size()));
}

/// What a run says when its budget is one byte.
struct Needs {
  Needs(SameDiff& sd, const std::function<void()>& run) {
    sd.setCompileOptions({.memoryBudget = 1});
    std::string message;
    try {
      run();
    } catch (const Error& error) {
      message = error.what();
    }
    least = numberAfter(message, "a memory budget of at least ");
    plain = numberAfter(message, "; with ");
  }

  size_t least;
  size_t plain;
};

void checkIdentical(const TensorMap& actual, const TensorMap& expected) {
  for (const auto& [name, value] : expected) {
    CAPTURE(name);
    CHECK(identical(actual.at(name), value));
  }
}

/// Layers of one width, on any number of rows.
struct Deep : Network {
  SDVariable dense(const SDVariable& input) { return mmul(input, weights({kWidth, kWidth}) * 0.3); }
  SDVariable stack(SDVariable h, int layers) {
    for (int layer = 0; layer < layers; ++layer) h = nn::dropout(tanh(dense(h)), {.rate = 0.1});
    return h;
  }
  void feedRows(int64_t rows) { feeds["x"] = randomTensor(DType::f32, {rows, kWidth}, rows); }

  /// Checks that the least budget is exact, and that budgets from there on keep the gradients' bits.
  Needs checkBudgets(const SDVariable& loss) {
    const auto run = [&] { return sd.calculateGradients(feeds, loss, sd.trainableVariables()); };
    sd.setCompileOptions({});
    const TensorMap expected = run();
    const Needs needs(sd, run);
    sd.setCompileOptions({.memoryBudget = needs.least - 1});
    CHECK_FAILS(run(), "at least " + std::to_string(needs.least) + " bytes");
    for (const size_t budget : {needs.least, (needs.least + needs.plain) / 2, needs.plain}) {
      sd.setCompileOptions({.memoryBudget = budget});
      checkIdentical(run(), expected);
    }
    return needs;
  }

  SDVariable x = sd.placeHolder("x", DType::f32, {"rows", kWidth});
};

size_t recomputedIn(const std::vector<KernelProfile>& profile) {
  return std::ranges::count_if(profile, [](const KernelProfile& k) { return k.name.ends_with(", recomputed"); });
}

double flopsOf(const std::vector<KernelProfile>& profile) {
  double flops = 0;
  for (const KernelProfile& kernel : profile) flops += kernel.flops;
  return flops;
}

/// Matmuls, sums and broadcasts of earlier values, of many sizes.
Variables tangleOf(const SDVariable& square, uint64_t seed) {
  const RandomStream random(seed);
  Variables values = {square};
  for (uint64_t draw = 0; draw < 90; draw += 3) {
    const SDVariable a = values[random.bits(draw) % values.size()];
    const SDVariable b = values[random.bits(draw + 1) % values.size()];
    const uint64_t choice = random.bits(draw + 2) % 3;
    values.push_back(choice == 0   ? tanh(mmul(a, b))
                     : choice == 1 ? mmul(mean(a, {1}, KeepDims::yes), mean(b, {0}, KeepDims::yes))
                                   : nn::softmax(a + transpose(b)));
  }
  SDVariable total = sum(values[0]);
  for (const SDVariable& value : values) total += sum(mmul(value, square));
  return {total, gradients(total, {square})[0]};
}

}  // namespace

TEST_CASE_METHOD(Network, "a step that frees memory runs early, and one that fills it runs late", "[runtime][memory]") {
  constexpr int kBranches = 8;
  constexpr size_t kBranchBytes = size_t{512} * 256 * sizeof(float);
  const SDVariable x = input({512, 4});
  std::vector<SDVariable> wide(kBranches);
  for (SDVariable& branch : wide) branch = mmul(x, weights({4, 256}));
  std::vector<SDVariable> outputs;
  for (const SDVariable& branch : wide) outputs.push_back(mmul(branch, weights({256, 2})));
  CHECK(numberAfter(sd.dump({.stage = DumpStage::plan, .outputs = outputs}), "arena: ") < 2 * kBranchBytes);
  check(outputs);
}

TEST_CASE_METHOD(Sketch, "ordering keeps all dependences and never raises the peak", "[runtime][memory]") {
  const Graph tangle = graph(tangleOf(random({16, 16}), GENERATE(1, 2, 3)));
  const auto previews = GraphExecutor(tangle, {}).preview(std::array{tangle.type(tangle.inputs()[0])});
  const Dataflow dataflow(previews.at(0).plan->schedule(), {});
  const StepSequence order = orderSteps(dataflow);
  REQUIRE(std::ranges::is_permutation(order, dataflow.givenOrder()));
  std::vector<bool> hasRun(order.size());
  for (const StepId id : order) {
    CHECK(std::ranges::all_of(dataflow.step(id).predecessors, [&](StepId other) { return hasRun[other]; }));
    hasRun[id] = true;
  }
  CHECK(dataflow.peakBytes(order) <= dataflow.peakBytes(dataflow.givenOrder()));
}

TEST_CASE_METHOD(Network, "any graph keeps its bits under the least budget", "[runtime][memory]") {
  const Variables outputs = tangleOf(input({16, 16}), GENERATE(4, 5, 6));
  const TensorMap expected = sd.output(feeds, outputs);
  const Needs needs(sd, [&] { sd.compile(outputs).run(feeds); });
  CHECK(needs.least < needs.plain);
  sd.setCompileOptions({.memoryBudget = needs.least});
  checkIdentical(sd.compile(outputs).run(feeds), expected);
  const std::string dump = sd.dump({.stage = DumpStage::plan, .outputs = outputs});
  CHECK(numberAfter(dump, "arena: ") <= needs.least);
  CHECK_THAT(dump, ContainsSubstring("recomputed by ") && ContainsSubstring("kernels that recompute: "));
}

TEST_CASE_METHOD(Deep, "a budget holds for the sizes of each call", "[runtime][memory]") {
  const SDVariable loss = sum(square(stack(x, 24)));
  feedRows(1024);
  const Needs needs = checkBudgets(loss);
  CHECK(needs.least < needs.plain / 3);

  sd.setCompileOptions({.memoryBudget = needs.plain / 2});
  const Executable executable = sd.compile(gradients(loss, sd.trainableVariables()));
  CHECK(recomputedIn(executable.profile(feeds, 1)) > 0);
  feedRows(100);
  CHECK(recomputedIn(executable.profile(feeds, 1)) == 0);
  feedRows(8192);
  CHECK_FAILS(executable.run(feeds), "these inputs need a memory budget of at least");
}

TEST_CASE_METHOD(Deep, "training under a budget takes the same steps, with dropout and batch norms",
                 "[runtime][memory]") {
  const SDVariable variance = sd.var("variance", Tensor::ones(DType::f32, {kWidth}));
  const SDVariable normal =
      nn::batchNorm(stack(x, 8), weights({kWidth}), weights({kWidth}), weights({kWidth}), variance);
  sd.setLossVariables({mean(square(stack(normal, 8)))});
  sd.setTrainingConfig({.updater = Adam{}, .batchSize = 512, .accumulation = GENERATE(1, 2)});
  feedRows(1024);
  const auto trained = [&](size_t budget) {
    SameDiff copy = sd.dup();
    copy.setCompileOptions({.memoryBudget = budget});
    copy.fit(feeds, 2);
    TensorMap values;
    for (const SDVariable& variable : copy.variables(VariableType::variable))
      values[variable.name()] = variable.getArr();
    return values;
  };
  const TensorMap expected = trained(0);
  const Needs needs(sd, [&] { sd.fit(feeds, 1); });
  CHECK(needs.least < needs.plain / 2);
  checkIdentical(trained(needs.least), expected);
}

TEST_CASE_METHOD(Deep, "half the memory takes less than a second forward pass", "[runtime][memory]") {
  sd.setLossVariables({mean(square(stack(x, 24)))});
  feedRows(1024);
  const double flops = flopsOf(sd.profileTraining(feeds, 1));
  sd.setCompileOptions({.memoryBudget = Needs(sd, [&] { sd.fitBatch(feeds); }).plain / 2});
  CHECK(flopsOf(sd.profileTraining(feeds, 1)) < 1.25 * flops);
}

TEST_CASE_METHOD(Deep, "a budget holds across partitions", "[runtime][memory]") {
  feedRows(512);
  const SDVariable isKept = sum(x, {1}) > 0;
  SECTION("whose sizes follow from an input") {
    SDVariable h = x;
    for (int layer = 0; layer < 16; ++layer) h = tanh(dense(h));
    const Needs needs = checkBudgets(sum(square(gather(h, reshape(nonzero(isKept), {-1})))));
    CHECK(needs.least < needs.plain / 2);
  }
  SECTION("whose sizes follow from activations") {
    const SDVariable h = stack(x, 2);
    const Needs needs = checkBudgets(sum(square(stack(compress(h, sum(h, {1}) > 0), 24))));
    CHECK(needs.least < needs.plain * 3 / 4);
  }
}

TEST_CASE_METHOD(Deep, "a budget runs whole loops again", "[runtime][memory]") {
  feedRows(512);
  SDVariable sequence = reshape(x, {8, -1, kWidth});
  for (int layer = 0; layer < 8; ++layer) {
    const SDVariable recurrent = weights({kWidth, kWidth}) * 0.2;
    const auto step = [&](const Variables& states, const Variables& items) {
      const SDVariable next = tanh(mmul(states[0], recurrent) + items[0]);
      return ScanResult{{next}, {next}};
    };
    sequence = scan({mean(sequence, {0})}, {sequence}, step).outputs[0];
  }
  const Needs needs = checkBudgets(sum(square(sequence)));
  CHECK(needs.least < needs.plain * 3 / 4);
}

TEST_CASE_METHOD(Network, "the backward pass keeps one array for an activation function", "[runtime][memory]") {
  constexpr int kLayers = 8;
  constexpr size_t kWideBytes = size_t{256} * 512 * sizeof(float);
  const auto activation = GENERATE(as<std::function<SDVariable(const SDVariable&)>>(), nn::gelu,
                                   [](const SDVariable& x) { return x * nn::sigmoid(x); });
  const SDVariable x = input({256, 2});
  SDVariable h = x;
  for (int layer = 0; layer < kLayers; ++layer)
    h += mmul(activation(mmul(h, weights({2, 512}))), weights({512, 2}) / 512);
  const Variables outputs = withGradients(h, {x});
  CHECK(numberAfter(sd.dump({.stage = DumpStage::plan, .outputs = outputs}), "arena: ") < (kLayers + 3) * kWideBytes);
  const TensorMap actual = sd.output(feeds, outputs);
  sd.setCompileOptions({.optimize = false});
  for (const auto& [name, expected] : sd.output(feeds, outputs)) CHECK_THAT(actual.at(name), CloseTo(expected));
}

TEST_CASE_METHOD(Network, "a large frozen weight is held once for both passes", "[runtime][memory]") {
  constexpr int64_t kRows = 4096;
  constexpr int64_t kColumns = 1024;
  constexpr int64_t kBytes = kRows * kColumns * sizeof(float);
  const SDVariable w = sd.var("w", Tensor::full(DType::f32, {kRows, kColumns}, 0.5));
  const auto checkHeldOnce = [&](const SDVariable& x, const SDVariable& product, double slope) {
    const Variables outputs = {product, gradients(product * input(Tensor::ones(DType::f32, {2, kRows})), {x})[0]};
    CHECK(weightBytes(outputs) < kBytes + (kBytes / 16));
    CHECK_THAT(sd.output(feeds, outputs).at(outputs[1].name()),
               equalTo(Tensor::full(DType::f32, {2, kColumns}, slope)));
  };
  const SDVariable x = input({2, kColumns});
  checkHeldOnce(x, mmul(x, transpose(w)), kRows / 2.0);
  const SDVariable tied = x + gather(w, input(Tensor::from<int64_t>({2}, {7, 9})));
  checkHeldOnce(x, mmul(tied, transpose(w)), kRows / 2.0);
}
