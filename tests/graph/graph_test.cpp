#include "graph/graph.h"

#include <dodiff/dodiff.h>

#include "graph/evaluate.h"
#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "ops/support/registry.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

SDVariable input(Graph& graph, const std::string& name, const Shape& shape = {2}, DType dtype = DType::f32) {
  return graph.handle(graph.addPlaceholder({dtype, shape})).rename(name);
}

}  // namespace

TEST_CASE("a made-up name is unique, and gives way to a chosen one", "[graph]") {
  Graph graph;
  const SDVariable x = input(graph, "x");
  const SDVariable first = -x;
  const SDVariable second = -x;
  CHECK(first.name() == "neg");
  CHECK(second.name() == "neg_1");

  const SDVariable chosen = input(graph, "neg");
  CHECK(graph.resolve("neg") == graph.idOf(chosen));
  CHECK(first.name() == "neg_2");
  CHECK(graph.resolve("neg_2") == graph.idOf(first));
}

TEST_CASE("renaming frees the old name and refuses a taken one", "[graph]") {
  Graph graph;
  const SDVariable x = input(graph, "x");
  const SDVariable y = input(graph, "y");
  CHECK_FAILS(y.rename("x"), "the name \"x\" is already in use");
  CHECK_FAILS(y.rename(""), "a name cannot be empty");
  CHECK(y.rename("y").name() == "y");
  x.rename("z");
  CHECK_FAILS(graph.resolve("x"), "the graph has no value named \"x\"");
  CHECK(y.rename("x").name() == "x");
}

TEST_CASE("a mismatch names the op, its name and both types, and adds nothing", "[graph]") {
  Graph graph;
  const SDVariable x = input(graph, "x", {"batch", 64});
  const SDVariable w = input(graph, "w", {32, 10});
  const SDVariable counts = input(graph, "counts", {64}, DType::i32);
  const ScopedValue scope(graph.scope, std::string("encoder/"));
  CHECK_THROWS_WITH(
      mmul(x, w), "mmul \"encoder/mmul\": cannot multiply f32[batch,64] by f32[32,10]: the inner sizes are 64 and 32");
  CHECK_FAILS(x + w, "add \"encoder/add\": cannot broadcast f32[batch,64] and f32[32,10]");
  CHECK_FAILS(x * counts, "mul \"encoder/mul\": cannot mix f32[batch,64] and i32[64]");
  CHECK(graph.nodes().size() == 3);
  CHECK((x + x).name() == "encoder/add");
  CHECK((-x).rename("q").name() == "encoder/q");
}

TEST_CASE("a node is checked against its op's operands and attributes", "[graph]") {
  Graph graph;
  const ValueId x = graph.addPlaceholder({DType::f32, Shape{2}});
  CHECK_FAILS(graph.add(kAdd, {x}), "it needs 2 operands, but got 1");
  CHECK_FAILS(graph.add(kAdd, {x, x, x}), "it takes 2 operands, but got 3");
  CHECK_FAILS(graph.add(kCast, {x}, {{"too", DType::i8}}), "there is no attribute \"too\"");
  CHECK_FAILS(graph.add(kCast, {x}, {{"to", 1.0}}), "must be an element type, not a real");
  CHECK_FAILS(graph.add(kConstant, {}), "it is a leaf");
  CHECK_FAILS(graph.addPlaceholder({DType::f32, Shape{"n", -1}}), "a placeholder cannot be f32[n,-1]");
  CHECK_FAILS(graph.addPlaceholder({DType::f32, Shape{Dim("n") + 1}}), "n+1 is not");
}

TEST_CASE("a handle belongs to one graph and keeps it alive", "[graph]") {
  const SDVariable x = input(*std::make_shared<Graph>(), "x");
  Graph other;
  CHECK((x + 1).getShape() == Shape{2});
  CHECK_FAILS(x + input(other, "y"), "add: \"y\" belongs to another graph");
  CHECK_FAILS(x + SDVariable(), "add: this SDVariable is empty");
  CHECK_FAILS(add(1, 2), "at least one operand must be an SDVariable");
}

TEST_CASE("only variables are set, and only to their own type", "[graph]") {
  Graph graph;
  const SDVariable w = graph.handle(graph.addVariable(std::make_shared<StoredVariable>(f32({1, 2})))).rename("w");
  const SDVariable c = graph.handle(graph.addConstant(f32({10, 20}))).rename("c");
  const SDVariable total = (w + c).rename("total");
  CHECK(w.getVariableType() == VariableType::variable);
  CHECK(c.getVariableType() == VariableType::constant);
  CHECK(total.getVariableType() == VariableType::array);
  CHECK_FAILS(w.setArray(f32({1})), "cannot set \"w\", which is f32[2], to f32[1]");
  CHECK_FAILS(c.setArray(f32({1, 2})), "it is not a variable");
  CHECK_FAILS(total.getArr(), "\"total\" is neither a variable nor a constant");

  w.setArray(f32({3, 4}));
  graph.setOutputs(defaultOutputs(graph));
  CHECK_THAT(evaluate(graph, {}).at(0), equalTo(f32({13, 24})));
}

TEST_CASE("evaluation runs only what the outputs reach, and owns its results", "[graph]") {
  Graph graph;
  const SDVariable x = input(graph, "x", {1}, DType::i32);
  const SDVariable quotient = (x / 0).rename("quotient");
  int32_t memory = 5;
  const std::vector inputs = {Tensor::borrow({1}, std::span(&memory, 1))};
  graph.setOutputs(graph.resolve({x, identity(x), sumTo(x, shape(x))}));
  const std::vector<Tensor> results = evaluate(graph, inputs);
  memory = 6;
  for (const Tensor& result : results) CHECK_THAT(result, equalTo(i32({5})));

  graph.setOutputs({graph.idOf(quotient)});
  CHECK_THROWS_WITH(evaluate(graph, inputs), "div \"quotient\": integer division by zero");
}

TEST_CASE("a registry refuses a second op of a name, and an op that lacks a rule", "[graph]") {
  OpRegistry registry = builtinOps();
  OpDef unfinished = kAdd;
  unfinished.name = "unfinished";
  unfinished.eval = nullptr;
  CHECK(registry.find("add") == &kAdd);
  CHECK_FAILS(registry.add({&kAdd}), "\"add\" is already registered");
  CHECK_FAILS(registry.add({&unfinished}), "needs a view, an eval or a decomposition");
  CHECK(registry.find("unfinished") == nullptr);
}
