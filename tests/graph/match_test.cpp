#include "graph/match.h"

#include <dodiff/dodiff.h>

#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Matching {
  SDVariable input() { return graph.handle(graph.addPlaceholder({DType::f32, Shape{2, 2}})); }
  SDVariable constant(const Tensor& tensor) { return graph.handle(graph.addConstant(tensor)); }

  Graph graph;
  SDVariable x = input();
  SDVariable y = input();
  ValueId xId = graph.idOf(x);
  ValueId yId = graph.idOf(y);
};

}  // namespace

TEST_CASE_METHOD(Matching, "an op is matched by identity, with its leading operands in order", "[match]") {
  const SDVariable difference = exp(x) - y;
  CHECK(matches(difference, m::op(kSub)));
  CHECK(matches(difference, m::op(kSub, m::op(kExp))));
  CHECK(matches(difference, m::op(kSub, m::op(kExp, m::same(&xId)), m::same(&yId))));
  CHECK_FALSE(matches(difference, m::op(kAdd)));
  CHECK_FALSE(matches(difference, m::op(kSub, m::any(), m::op(kExp))));
  CHECK_FALSE(matches(difference, m::op(kSub, m::any(), m::any(), m::any())));

  const OpDef namesake = kSub;
  CHECK_FALSE(matches(difference, m::op(namesake)));
}

TEST_CASE_METHOD(Matching, "only the first result of a node matches its op", "[match]") {
  const Variables halves = split(x, 2, 0);
  CHECK(matches(halves[0], m::op(kSplit)));
  CHECK_FALSE(matches(halves[1], m::op(kSplit)));
}

TEST_CASE_METHOD(Matching, "captures hold the value, its handle or its producer", "[match]") {
  ValueId id = 0;
  SDVariable handle;
  const Node* node = nullptr;
  const SDVariable power = exp(y);
  REQUIRE(matches(power - x, m::op(kSub, m::allOf(m::op(kExp, &id), &node), &handle)));
  CHECK(id == yId);
  CHECK(graph.idOf(handle) == xId);
  CHECK(node == &graph.producer(graph.idOf(power)));
}

TEST_CASE_METHOD(Matching, "a pattern can refer to an earlier capture, and serves again", "[match]") {
  ValueId captured = 0;
  const auto swish = m::op(kMul, &captured, m::op(kSigmoid, m::same(&captured)));
  const Graph& constGraph = graph;
  CHECK(matches(constGraph, graph.idOf(y * nn::sigmoid(y)), swish));
  CHECK(matches(constGraph, graph.idOf(x * nn::sigmoid(x)), swish));
  CHECK_FALSE(matches(constGraph, graph.idOf(x * nn::sigmoid(y)), swish));
}

TEST_CASE_METHOD(Matching, "commutative operands match in either order", "[match]") {
  ValueId captured = 0;
  const auto swish = m::commutative(kMul, &captured, m::op(kSigmoid, m::same(&captured)));
  CHECK(matches(x * nn::sigmoid(x), swish));
  CHECK(matches(nn::sigmoid(y) * y, swish));
  CHECK(captured == yId);
  CHECK_FALSE(matches(nn::sigmoid(y) * x, swish));
  CHECK_FALSE(matches(nn::sigmoid(y) + y, swish));
}

TEST_CASE_METHOD(Matching, "the first alternative that fits is taken", "[match]") {
  ValueId captured = 0;
  const auto withoutNegation = m::anyOf(m::op(kNeg, &captured), &captured);
  CHECK((matches(-y, withoutNegation) && captured == yId));
  CHECK((matches(x, withoutNegation) && captured == xId));
  CHECK_FALSE(matches(-x, m::anyOf(m::op(kExp), m::op(kLog))));
}

TEST_CASE_METHOD(Matching, "attributes and functions narrow a pattern", "[match]") {
  const auto keepingSum = m::allOf(m::op(kSum), m::attribute("keepDims", true));
  CHECK(matches(sum(x, {1}, KeepDims::yes), keepingSum));
  CHECK_FALSE(matches(sum(x, {1}), keepingSum));
  CHECK_FALSE(matches(exp(x), keepingSum));

  const auto isLeaf = [](const Graph& g, ValueId value) { return g.producer(value).isLeaf(); };
  CHECK(matches(-x, m::op(kNeg, isLeaf)));
  CHECK_FALSE(matches(-exp(x), m::op(kNeg, isLeaf)));
}

TEST_CASE_METHOD(Matching, "each operand and each output of the graph is a use", "[match]") {
  const SDVariable once = exp(x);
  const SDVariable twice = exp(y);
  const SDVariable result = once + twice;
  graph.setOutputs(graph.idsOf(Variables{result, twice}));
  const std::vector<size_t> uses = useCounts(graph);
  CHECK(matches(result, m::op(kAdd, m::oneUse(uses, m::op(kExp)), m::withUses(uses, 2, m::op(kExp)))));
  CHECK_FALSE(matches(twice, m::oneUse(uses, m::op(kExp))));
  CHECK_FALSE(matches(once, m::oneUse(uses, m::op(kLog))));
}

TEST_CASE_METHOD(Matching, "scalars have rank 0, and splats any rank", "[match]") {
  const SDVariable two = constant(f32({}, {2}));
  const SDVariable twos = constant(f32({2, 2, 2}));
  const SDVariable mixed = constant(f32({2, 2, 3}));
  float number = 0;
  CHECK((matches(two + two, m::anyScalar(&number)) && number == 4));
  CHECK(matches(two, m::allOf(m::scalar(2), m::splat(2))));
  CHECK(matches(twos, m::splat(2)));
  CHECK_FALSE(matches(two, m::anyOf(m::scalar(3), m::splat(3))));
  CHECK_FALSE(matches(twos, m::scalar(2)));
  CHECK_FALSE(matches(mixed, m::splat(2)));

  Tensor element;
  CHECK((matches(twos, m::anySplat(&element)) && element.rank() == 0 && element.item<float>() == 2));
  CHECK_FALSE(matches(constant(f32({0.0, -0.0})), m::anySplat(&element)));

  const Tensor* tensor = nullptr;
  CHECK((matches(mixed, m::anyConstant(&tensor)) && tensor->size() == 3));
  CHECK_FALSE(matches(x, m::anyOf(m::anyConstant(&tensor), m::anyScalar(&number), m::anySplat(&element))));
}
