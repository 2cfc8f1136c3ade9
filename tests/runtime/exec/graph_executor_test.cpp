// Plans: their cache, their memory, and the partitions that a graph is cut into.

#include "runtime/exec/graph_executor.h"

#include <array>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "graph/evaluate.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/random.h"
#include "ops/support/known_ops.h"
#include "runtime/schedule/liveness.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"
#include "tests/support/scoped_limits.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

std::vector<Tensor> resultsOf(const GraphExecutor& executor, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs(executor.graph().outputs().size());
  executor.run(inputs, outputs);
  return outputs;
}

void inspectPlan(const Graph& graph, const std::function<void(const Plan&)>& visit) {
  std::vector<Type> types;
  for (const ValueId input : graph.inputs()) types.push_back(graph.type(input));
  const GraphExecutor executor(graph, {});
  for (const GraphExecutor::Preview& partition : executor.preview(types)) {
    REQUIRE(partition.plan != nullptr);
    visit(*partition.plan);
  }
}

/// Two temporaries may share bytes only if one has ended, or its last reader may write the other over it.
void checkNoOverlap(const Plan& plan) {
  const std::vector<Buffer>& buffers = plan.schedule().buffers;
  const Liveness liveness(plan.schedule());
  size_t clashes = 0;
  for (BufferId a = 0; a < buffers.size(); ++a) {
    if (buffers[a].kind != Buffer::Kind::temporary || liveness.end(a) < 0) continue;
    if (buffers[a].position + buffers[a].bytes > plan.arena().bytes) ++clashes;
    for (BufferId b = 0; b < a; ++b) {
      if (buffers[b].kind != Buffer::Kind::temporary || liveness.end(b) < 0) continue;
      const bool overlap = buffers[a].position < buffers[b].position + buffers[b].bytes &&
                           buffers[b].position < buffers[a].position + buffers[a].bytes;
      if (overlap && !liveness.mayReplace(a, b) && !liveness.mayReplace(b, a)) ++clashes;
    }
  }
  CHECK(clashes == 0);
}

/// Adds square matrices, each made from earlier ones. They stay near 1 in size.
Variables tangle(Variables values, const RandomStream& random) {
  for (uint64_t draw = 0; draw < uint64_t{3} * 24; draw += 3) {
    const SDVariable a = values[values.size() - 1 - (random.bits(draw) % 3)];
    const SDVariable b = values[random.bits(draw + 1) % values.size()];
    const std::array<std::function<SDVariable()>, 9> choices = {
        [&] { return tanh(a + b); },
        [&] { return a * b; },
        [&] { return mmul(a, b) * 0.2; },
        [&] { return transpose(a); },
        [&] { return sin(a - mean(b, {0})); },
        [&] { return a * cos(sum(b, {1}, KeepDims::yes)); },
        [&] { return stridedSlice(concat({a, b}, 1), {9}, {-11}, {-2}, {1}); },
        [&] { return broadcastTo(stridedSlice(a, {1}, {2}, {1}), {5, 5}); },
        [&] { return where(values[0] > 0, a, -b); },
    };
    values.push_back(choices.at(random.bits(draw + 2) % choices.size())());
  }
  return values;
}

/// The positive elements of an f32 vector.
const OpDef kPositives{
    .name = "positives",
    .traits = {.dynamicShape = true},
    .operands = {Role::data},
    .inferTypes = [](const InferContext&) { return DTypes{DType::f32}; },
    .inferShapes = [](const InferContext&) { return Shapes{unknownShape(1)}; },
    .eval =
        [](const EvalContext& c) {
          std::vector<double> kept;
          std::ranges::copy_if(c.input().values<float>(), std::back_inserter(kept), [](float x) { return x > 0; });
          c.output() = f32(kept);
        },
};

}  // namespace

TEST_CASE("the items that were used last are kept, and no more", "[runtime]") {
  LruCache<int> cache(2);
  int made = 0;
  const auto madeAfter = [&](int wanted) {
    CHECK(*cache.get([&](int item) { return item == wanted; }, [&] { return ++made, std::make_shared<int>(wanted); }) ==
          wanted);
    return made;
  };
  CHECK(madeAfter(1) == 1);
  CHECK(madeAfter(2) == 2);
  CHECK(madeAfter(1) == 2);
  CHECK(madeAfter(3) == 3);
  CHECK(madeAfter(1) == 3);
  CHECK(madeAfter(2) == 4);
}

TEST_CASE_METHOD(Sketch, "an input that is read as sizes gets a plan for each value", "[runtime]") {
  const SDVariable x = input(f32({2, 2}, {1, 2, 3, 4}));
  const GraphExecutor executor(graph({sum(x, input(i64({1}, {0})))}), {});
  CHECK_THAT(resultsOf(executor, arguments())[0], equalTo(f32({4, 6})));
  CHECK_THAT(resultsOf(executor, {arguments()[0], i64({1}, {1})})[0], equalTo(f32({3, 7})));
}

TEST_CASE_METHOD(Sketch, "a long chain needs the memory of a short one", "[runtime]") {
  const SDVariable w = random({64, 64});
  const auto arenaOf = [&](int layers) {
    SDVariable x = w;
    for (int i = 0; i < layers; ++i) x = tanh(mmul(x, w));
    size_t bytes = 0;
    inspectPlan(graph({x}), [&](const Plan& plan) { bytes = plan.arena().bytes; });
    return bytes;
  };
  CHECK(arenaOf(3) >= size_t{64} * 64 * 4);
  CHECK(arenaOf(12) == arenaOf(3));
}

TEST_CASE("tangled graphs and their gradients get disjoint memory and the right results", "[runtime]") {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Sketch sketch;
    const Variables leaves = {sketch.random({5, 5}), sketch.random({5, 5}),
                              sketch.variable(randomTensor(DType::f32, {5, 5}, seed))};
    const Variables values = tangle(leaves, RandomStream(seed));
    Variables outputs = gradients(values.back() * values[values.size() - 2], leaves);
    outputs.insert(outputs.end(), {values.back(), values[10]});
    const Graph graph = sketch.graph(outputs);
    inspectPlan(graph, checkNoOverlap);

    // The first two gradients replace the inputs, as new weights do.
    const std::vector<Tensor> expected = evaluate(graph, sketch.arguments());
    std::vector<Tensor> memory = sketch.arguments();
    std::vector<Tensor> actual(outputs.size());
    for (size_t i = 0; i < 2; ++i) actual[i] = Tensor::borrow({5, 5}, memory[i].mutableValues<float>());
    GraphExecutor(graph, {}, {{0, 0}, {1, 1}}).run(memory, actual);
    for (size_t i = 0; i < actual.size(); ++i) CHECK_THAT(actual[i], CloseTo(expected[i], {1e-4, 1e-4}));
  }
}

TEST_CASE_METHOD(Sketch, "outputs that are written over each other's inputs still see the old values", "[runtime]") {
  const SDVariable a = input(f32({1, 2}));
  const SDVariable b = input(f32({3, 4}));
  for (const bool optimize : {true, false}) {
    std::array<float, 2> first = {1, 2};
    std::array<float, 2> second = {3, 4};
    std::array views = {Tensor::borrow<float>({2}, first), Tensor::borrow<float>({2}, second)};
    GraphExecutor(graph({b, a}), {.optimize = optimize}, {{0, 0}, {1, 1}}).run(views, views);
    CHECK(first == std::array<float, 2>{3, 4});
    CHECK(second == std::array<float, 2>{1, 2});
  }
}

TEST_CASE_METHOD(Sketch, "a plan that is too large names a value, also if an output waits in the arena", "[runtime]") {
  const SDVariable a = random({1024}).rename("a");
  const SDVariable b = random({1024}).rename("b");
  const GraphExecutor executor(graph({b, a}), {}, {{0, 0}, {1, 1}});
  const ScopedLimits little({.memoryBytes = 8192});
  CHECK_FAILS(resultsOf(executor, arguments()), R"(most for placeholder "a")");
}

TEST_CASE_METHOD(Sketch, "a run is cancelled only until it has written over an input", "[runtime]") {
  std::stop_source source;
  const OpDef stops{.name = "stops",
                    .operands = {Role::data},
                    .inferTypes = kNeg.inferTypes,
                    .inferShapes = kNeg.inferShapes,
                    .eval = [&](const EvalContext& c) {
                      source.request_stop();
                      checkCancelled();
                      kNeg.eval(c);
                    }};
  input(f32({0, 0}));
  const SDVariable x = input(f32({1, 2}));
  std::array<float, 2> memory = {};
  // The first output replaces the first input, which nothing reads.
  const auto run = [&](const Variables& results) {
    source = {};
    const CancelScope scope(source.get_token());
    std::vector<Tensor> outputs(results.size());
    outputs[0] = Tensor::borrow<float>({2}, memory);
    GraphExecutor(graph(results), {}, {{0, 0}}).run(std::array{outputs[0], arguments()[1]}, outputs);
    CHECK(cancelScope() == &scope);
    return outputs.back();
  };
  CHECK_THROWS_AS(run({applyOp(stops, {x}) + 1}), Cancelled);
  CHECK(memory == std::array<float, 2>{0, 0});
  const SDVariable next = x + 1;
  CHECK_THAT(run({next, applyOp(stops, {next})}), equalTo(f32({-2, -3})));
  CHECK(memory == std::array<float, 2>{2, 3});
}

TEST_CASE_METHOD(Sketch, "a graph is cut where a size depends on the data, and only there", "[runtime]") {
  const SDVariable x = input(f32({1, 2, 3, 4}));
  CHECK(partitionGraph(graph({reshape(x, shape(exp(x)))})).size() == 1);

  const Graph whole = graph({applyOp(kPositives, {x - 2}) * sum(x)});
  const std::vector<Partition> partitions = partitionGraph(whole);
  REQUIRE(partitions.size() == 3);
  CHECK((partitions[0].isPlannable && !partitions[1].isPlannable && partitions[2].isPlannable));
  const GraphExecutor executor(whole, {});
  CHECK_THAT(resultsOf(executor, {f32({1, 2, 3, 4})})[0], equalTo(f32({10, 20})));
  CHECK_THAT(resultsOf(executor, {f32({3, 0, 0, 0})})[0], equalTo(f32({1}, {3})));
  CHECK_THAT(resultsOf(executor, {f32({0, 0, 0, 0})})[0], equalTo(Tensor::zeros(DType::f32, {0})));
}

TEST_CASE_METHOD(Sketch, "sizes may be computed from data or kept in a variable", "[runtime]") {
  const SDVariable x = input(f32({1, 2, 3, 4}));
  const SDVariable end = variable(i64({1}, {1}));
  const SDVariable positives = sum(castTo(x > 0, DType::i64), {0}, KeepDims::yes);
  const GraphExecutor executor(graph({stridedSlice(x, {0}, positives, {1}), stridedSlice(x, {0}, end, {1})}), {});
  CHECK_THAT(resultsOf(executor, {f32({5, 6, 7, -1})})[0], equalTo(f32({5, 6, 7})));
  end.setArray(i64({1}, {3}));
  const std::vector<Tensor> results = resultsOf(executor, {f32({5, 6, -1, -1})});
  CHECK_THAT(results[0], equalTo(f32({5, 6})));
  CHECK_THAT(results[1], equalTo(f32({5, 6, -1})));
}

TEST_CASE("a profile takes medians only over the runs that have the same kernel", "[runtime]") {
  const std::vector<Profile> runs = {{{"a", "", 5}, {"b", "", 7}}, {{"a", "", 1}}, {{"a", "", 2}, {"c", "", 9}}};
  auto next = runs.begin();
  const Profile medians = medianProfile(3, [&](Profile* records) {
    if (records != nullptr) *records = *next++;
  });
  REQUIRE(medians.size() == 2);
  CHECK(medians[0].seconds == 2);
  CHECK(medians[1].seconds == 7);
  CHECK_FAILS(medianProfile(0, [](Profile*) {}), "at least one repeat");
}
