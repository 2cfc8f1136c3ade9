#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/samediff.h>

#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"
#include "runtime/diagnosis/difference.h"
#include "runtime/lower/lower.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("the first pass and node that change a result are named", "[diagnosis]") {
  Graph graph;
  const SDVariable x = graph.handle(graph.addPlaceholder({DType::f32, Shape{"n"}}));
  graph.setOutputs({graph.idOf(tanh((exp(x) - 1).rename("shifted") * x))});
  const CompileOptions options{.threads = 1};
  const Target target = kernelTarget(options);
  const PassList sound = [&](std::span<const Value> facts) { return passesFor(facts, target); };
  const PassList faulty = [&](std::span<const Value> facts) {
    const Rule swap = [](const Site& site) {
      return site.is(kSub) ? site.rebuild({site.arg(1), site.arg(0)}) : Variables{};
    };
    std::vector<Pass> passes = sound(facts);
    passes.insert(passes.begin() + 1, {"swap", [swap](Graph& changed) { rewrite(changed, {&swap, 1}); }});
    return passes;
  };
  const std::vector<Tensor> inputs = {f32({0, 1})};
  CHECK_FALSE(findDifference(graph, inputs, sound, options, 1e-3));
  const Finding found = findDifference(graph, inputs, faulty, options, 1e-3).value();
  CHECK(found.node == "shifted");
  CHECK(found.message == R"(after the pass "swap", sub "shifted" gives -1.718282 at element 1, not 1.718282)");
}

TEST_CASE("a kernel that changes a result is named", "[diagnosis]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {64, 64});
  const SDVariable y = nn::relu(mmul(x, x)).rename("hidden") + x * 0;
  const TensorMap feeds = {{"x", randomTensor(DType::f32, {64, 64}, 1)}};
  CHECK_FALSE(sd.compile({y}).findDifference(feeds));
  // The reference sums in f64, so no kernel has its very bits.
  const Finding found = sd.compile({y}).findDifference(feeds, 0).value();
  CHECK_THAT(found.message, ContainsSubstring("in its kernel"));
}

TEST_CASE("the node that makes a NaN or an infinity is named", "[diagnosis]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"n"});
  const SDVariable guarded = where(x > 0, log(x).rename("logarithm"), x);
  const SDVariable root = sqrt(guarded).rename("root");
  const SDVariable slope = grad(root, x);
  const auto find = [&](const SDVariable& output, double value) {
    return sd.compile({output}).findNonFinite({{"x", f32({2, value})}});
  };
  CHECK_FALSE(find(slope, 3));
  CHECK(find(root * 2, -1)->message == R"(sqrt "root" makes NaN)");
  CHECK(find(root, kNan)->message == R"(placeholder "x" holds NaN)");
  CHECK(find(slope, 1)->message == R"(div in the gradient of "root" makes an infinity)");
  CHECK(find(slope, 1)->node == "root");
  CHECK(find(slope, 1)->reachesOutputs);
  CHECK(find(guarded, -1)->node == "logarithm");
  CHECK_FALSE(find(guarded, -1)->reachesOutputs);
}

TEST_CASE("an infinite mask is no fault, but a row of nothing else is", "[diagnosis]") {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {2});
  const Executable attend = sd.compile({nn::softmax(where(x > 0, x, -kInf)).rename("weights")});
  CHECK_FALSE(attend.findNonFinite({{"x", f32({1, -1})}}));
  CHECK(attend.findNonFinite({{"x", f32({-1, -1})}})->node == "weights");
}
