// How branches and loops are traced and planned. Their values and gradients are in the case table.

#include <set>

#include <dodiff/arithmetic.h>
#include <dodiff/control_flow.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/random.h>
#include <dodiff/reduce.h>
#include <dodiff/rnn.h>
#include <dodiff/samediff.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/copy.h"
#include "ops/control_flow/ops.h"
#include "passes/specialize/sink_weights.h"
#include "runtime/exec/graph_executor.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Workshop {
  Graph& graph() const { return Graph::of(x); }

  SameDiff sd;
  SDVariable x = sd.placeHolder("x", DType::f32, {"n", 2});
  SDVariable flag = sd.placeHolder("flag", DType::boolean, {});
};

/// The optimized graph, which has to be one plan.
Graph plannedGraph(const Graph& graph, const std::vector<Type>& inputs) {
  const auto previews = GraphExecutor(graph, {}).preview(inputs);
  REQUIRE((previews.size() == 1 && previews[0].plan));
  return previews[0].plan->graph();
}

std::vector<const Node*> scansOf(const Graph& graph) {
  std::vector<const Node*> scans;
  for (const Node& node : graph.nodes()) {
    if (node.is(kScan)) scans.push_back(&node);
  }
  return scans;
}

size_t differentValues(const Tensor& tensor) {
  return std::set(tensor.values<float>().begin(), tensor.values<float>().end()).size();
}

}  // namespace

TEST_CASE_METHOD(Workshop, "tracing leaves only the node behind", "[control]") {
  const auto twice = [&] { return (exp(x) * 2).rename("inner"); };
  const SDVariable y = ifCond(flag, twice, twice);
  CHECK(opsOf(graph()) == "if{exp mul}{exp mul} identity");
  CHECK(sd.inputs().size() == 2);
  CHECK_FALSE(sd.hasVariable("inner"));
  const SDVariable z =
      whileLoop({y}, [&](const Variables& s) { return sum(s[0]).rename("total") < 9; }, std::identity())[0];
  REQUIRE(sd.outputs().size() == 1);
  CHECK(sd.outputs()[0].name() == z.name());
}

TEST_CASE_METHOD(Workshop, "a handle from inside a function throws, also once its id is used again", "[control]") {
  SDVariable escaped;
  ifCond(flag, [&] { return escaped = exp(exp(exp(x))); }, [&] { return x; });
  CHECK_FAILS(escaped.name(), "was made inside a branch");
  CHECK(sin(sin(sin(x))).getShape() == x.getShape());
  CHECK_FAILS(escaped.dataType(), "was made inside a branch");
  CHECK_FAILS(x + escaped, "was made inside a branch");
  CHECK_FAILS(sd.output({}, {escaped}), "was made inside a branch");
}

TEST_CASE_METHOD(Workshop, "a function that throws or declares leaves the graph as it was", "[control]") {
  const std::string before = sd.dump();
  const auto noisy = [&] { return x + random::uniform(shape(x)); };
  CHECK_FAILS(ifCond(flag, noisy, [&] { return x * sd.var("w", f32({1})); }), R"(the variable "w" is declared inside)");
  CHECK_FAILS(ifCond(flag, noisy, [&] { return sd.placeHolder("p", DType::f32, {}); }), "is declared inside");
  CHECK_FAILS(ifCond(flag, noisy, [&] { return SDVariable(); }), "this SDVariable is empty");
  CHECK_FAILS(ifCond(flag, noisy, [&] { return SameDiff().constant(f32({1})); }), "belongs to another graph");
  CHECK_THROWS_AS(
      scan({}, {x}, [&](const auto&, const auto&) -> ScanResult { throw std::range_error(noisy().name()); }),
      std::range_error);
  CHECK(sd.dump() == before);
}

TEST_CASE_METHOD(Workshop, "a condition that follows from sizes folds before its branches are checked", "[control]") {
  const SDVariable y = ifCond(sizeAt(x, 0) == 1, [&] { return squeeze(x, {0}); }, [&] { return x; }) * 2;
  CHECK_FALSE(y.hasRank());
  CHECK_THAT(sd.outputSingle({{"x", f32({1, 2}, {1, 2})}}, y), equalTo(f32({2, 4})));
  CHECK_THAT(sd.outputSingle({{"x", f32({2, 2}, {1, 2, 3, 4})}}, y), equalTo(f32({2, 2}, {2, 4, 6, 8})));
  const Graph part = extractWithFeeds(graph(), graph().idsOf(Variables{y, grad(y, x)}));
  CHECK(countOf(plannedGraph(part, {{DType::f32, Shape{3, 2}}}), "if") == 0);
}

TEST_CASE_METHOD(Workshop, "a branch that does not fit the sizes matters only if it is taken", "[control]") {
  const SDVariable y = ifCond(flag, [&] { return reshape(x, {6}); }, [&] { return sum(x, {0}); });
  for (const bool optimize : {true, false}) {
    sd.setCompileOptions({.optimize = optimize});
    TensorMap feeds = {{"x", f32({1, 2}, {1, 2})}, {"flag", bools({}, {0})}};
    CHECK_THAT(sd.outputSingle(feeds, y), equalTo(f32({1, 2})));
    CHECK_THAT(sd.calculateGradients(feeds, y, {x}).at("x"), equalTo(f32({1, 2}, {1, 1})));
    feeds["flag"] = bools({}, {1});
    CHECK_FAILS(sd.outputSingle(feeds, y), "cannot reshape f32[1,2] to [6]");
  }
}

TEST_CASE_METHOD(Sketch, "a recurrent layer and its gradient are two scans with one matmul each", "[control]") {
  const SDVariable x = random({5, 3, 4});
  const rnn::Weights weights = {random({4, 20}), random({5, 20}), random({20})};
  const SDVariable last = rnn::lstmLayer(x, weights).hidden;
  std::vector<Type> types;
  for (const Tensor& argument : arguments()) types.push_back(Type::of(argument));

  const Graph forward = plannedGraph(graph({last}), types);
  REQUIRE(scansOf(forward).size() == 1);
  // The two states, and no sequence that nothing reads.
  CHECK(scansOf(forward)[0]->outputs.size() == 2);

  const Graph both = plannedGraph(graph({last, grad(last, weights.recurrent)}), types);
  REQUIRE(scansOf(both).size() == 2);
  for (const Node* node : scansOf(both)) CHECK(countOf(*node->regions[0], "mmul") == 1);
}

TEST_CASE("a scan gives each thread a shard of the batch, unless its body mixes rows", "[control]") {
  using X = const SDVariable&;
  // All is square, so that no size tells the axes apart, and too large for one generated loop.
  const auto runsInBands = [](const std::function<SDVariable(X state, X weights)>& step) {
    SameDiff sd;
    const SDVariable items = sd.placeHolder("items", DType::f32, {84, 11, 84});
    const SDVariable weights = sd.var("weights", randomTensor(DType::f32, {84, 84}, 1, {-0.03, 0.03}));
    const ScanBody body = [&](const Variables& s, const Variables& x) {
      const SDVariable next = tanh(step(s[0], weights)) * 0.25 + x[0];
      return ScanResult{{next}, {next}};
    };
    const ScanResult result = scan({transpose(weights)}, {permute(items, {1, 0, 2})}, body, {.reverse = true});
    const Variables outputs = {result.states[0], result.outputs[0]};
    const TensorMap feeds = {{"items", randomTensor(DType::f32, {84, 11, 84}, 2)}};
    sd.setCompileOptions({.optimize = false});
    const TensorMap expected = sd.output(feeds, outputs);
    sd.setCompileOptions({.threads = 3});
    for (const auto& [name, value] : sd.output(feeds, outputs)) CHECK_THAT(value, CloseTo(expected.at(name)));
    return sd.dump({.stage = DumpStage::plan, .outputs = outputs}).find("3 shards") != std::string::npos;
  };
  CHECK(runsInBands([](X s, X w) { return mmul(s, w) + sum(w, {0}); }));
  CHECK(runsInBands([](X s, X) { return s - mean(s, {1}, KeepDims::yes); }));
  CHECK(runsInBands([](X s, X) { return reshape(reverse(reshape(s, {84, 2, 42}), {1}), {84, 84}); }));
  CHECK(runsInBands([](X s, X) { return concat({split(s, 2, 1)[1], split(s, 2, 1)[0]}, 1); }));
  CHECK_FALSE(runsInBands([](X s, X w) { return s + w; }));
  CHECK_FALSE(runsInBands([](X s, X w) { return mmul(w, s); }));
  CHECK_FALSE(runsInBands([](X s, X) { return mmul(s, s) / 84; }));
  CHECK_FALSE(runsInBands([](X s, X) { return transpose(s); }));
  CHECK_FALSE(runsInBands([](X s, X) { return reverse(s, {0}); }));
  CHECK_FALSE(runsInBands([](X s, X) { return s - mean(s, {1}); }));
  CHECK_FALSE(runsInBands([](X s, X) { return s - expandDims(mean(s, {0}), {1}); }));
}

TEST_CASE_METHOD(Workshop, "what follows a window that moves with the data is planned for its size alone",
                 "[control]") {
  const SDVariable start = sd.placeHolder("start", DType::i64, {1});
  const SDVariable y = exp(stridedSlice(x, start, start + 1, {1}));
  const Graph part = extractWithFeeds(graph(), graph().idsOf(Variables{y}));
  const Partition last = partitionGraph(part).back();
  CHECK(opsOf(extract(part, last.inputs, last.outputs)) == "exp");
  CHECK_THAT(sd.outputSingle({{"x", f32({2, 2}, {1, 1, 0, 0})}, {"start", i64({1})}}, y), equalTo(f32({1, 2}, {1, 1})));
}

TEST_CASE_METHOD(Workshop, "loops keep their weights between runs, and see them change", "[control]") {
  const SDVariable w = sd.var("w", f32({2, 2}, {2, 0, 0, 2}));
  const ScanBody step = [&](const Variables& s, const Variables&) { return ScanResult{{mmul(s[0], w)}}; };
  const SDVariable scanned = scan({x}, {}, step, {.steps = sd.constant(i64({}, {3}))}).states[0];
  const SDVariable looped = whileLoop(
      {x}, [](const Variables& s) { return min(s[0]) < 8; }, [&](const Variables& s) { return step(s, {}).states; })[0];
  const TensorMap feeds = {{"x", f32({1, 2}, {1, 1})}};
  for (const SDVariable& y : {scanned, looped}) CHECK_THAT(sd.outputSingle(feeds, y), equalTo(f32({1, 2}, {8, 8})));
  w.setArray(f32({2, 2}, {2, 0, 0, 3}));
  for (const SDVariable& y : {scanned, looped}) CHECK_THAT(sd.outputSingle(feeds, y), equalTo(f32({1, 2}, {8, 27})));

  Graph part = extractWithFeeds(graph(), graph().idsOf(Variables{looped}));
  sinkWeightsIntoRegions(part);
  const Node& node = *std::ranges::find(part.nodes(), &kLoop, &Node::op);
  CHECK(node.inputs.size() == 2);
  CHECK(countOf(*node.regions[0], "variable") == 1);
}

TEST_CASE_METHOD(Workshop, "each step and each call draws anew", "[control]") {
  const auto draw = [&] { return random::uniform(shape(flag)); };
  const ScanBody item = [&](const auto&, const auto&) { return ScanResult{.outputs = {ifCond(flag, draw, draw)}}; };
  const SDVariable draws =
      scan({}, {x}, [&](const auto&, const Variables& row) { return scan({}, row, item); }).outputs[0];
  const SDVariable steps = whileLoop(
      {sum(x)}, [&](const auto&) { return draw() < 0.99; }, [](const Variables& s) { return Variables{s[0] + 1}; })[0];
  const TensorMap feeds = {{"x", Tensor::zeros(DType::f32, {3, 2})}, {"flag", bools({}, {1})}};
  const Tensor first = sd.outputSingle(feeds, draws);
  CHECK(differentValues(first) == 6);
  CHECK_THAT(sd.outputSingle(feeds, draws), !equalTo(first));
  CHECK(sd.outputSingle(feeds, steps).item<float>() > 1);
}

TEST_CASE_METHOD(Workshop, "the gradient of a loop sees the draws of its steps", "[control]") {
  const auto scaled = [](const Variables& s) { return Variables{s[0] * random::uniform(shape(s[0]), 1, 2)}; };
  const SDVariable looped = whileLoop({x}, [](const Variables& s) { return max(s[0]) < 20; }, scaled)[0];
  const SDVariable y =
      scan({looped}, {x}, [&](const Variables& s, const auto&) { return ScanResult{scaled(s)}; }).states[0];
  const SDVariable slope = grad(y, x);
  const TensorMap results = sd.output({{"x", Tensor::ones(DType::f32, {3, 2})}}, {y, slope});
  CHECK_THAT(results.at(slope.name()), CloseTo(results.at(y.name())));
}

TEST_CASE_METHOD(Workshop, "a node that does not fit its regions is refused", "[control]") {
  const ScanBody step = [](const Variables& s, const Variables& rows) { return ScanResult{s, rows}; };
  scan({flag}, {x}, step);
  const Node node = *scansOf(graph()).at(0);
  const auto add = [&](const OpDef& op, const ValueIds& operands, const Attributes& attributes) {
    graph().add(op, operands, attributes, node.regions);
  };
  const auto [steps, state, rows] = std::tuple(node.inputs[0], node.inputs[1], node.inputs[2]);
  CHECK_FAILS(add(kScan, {steps, state}, node.attributes), "its region takes 2 operands after the first");
  CHECK_FAILS(add(kScan, {steps, rows, rows}, node.attributes), "operand 1 is f32[n,2], but its region takes bool[]");
  CHECK_FAILS(add(kScan, node.inputs, {{"states", int64_t{-1}}}), "does not fit");
  CHECK_FAILS(add(kScan, node.inputs, {{"sequences", int64_t{3}}}), "does not fit");
  CHECK_FAILS(add(kLoop, {state, state, rows}, {{"states", int64_t{2}}}), "does not say whether to go on");
  CHECK_FAILS(add(kLoop, {state, state, rows}, {}), "the condition must be one bool");
}
