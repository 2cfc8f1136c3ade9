// Braces that could pick a wrong overload, such as a null pointer for 0 or an iterator range for two strings.

#include <dodiff/dodiff.h>

#include "graph/graph.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

TEST_CASE("braces around sizes are a shape", "[braces]") {
  const auto text = [](const Shape& shape) { return toString(shape); };
  CHECK(text({}) == "[]");
  CHECK(text({0}) == "[0]");
  CHECK(text({0, 3}) == "[0,3]");
  CHECK(text({"a", "b"}) == "[a,b]");
  CHECK(text({size_t{2}, "b"}) == "[2,b]");
}

TEST_CASE("braces around values are a tensor's elements", "[braces]") {
  CHECK(Tensor::from<int64_t>({1}, {7}).toString() == "i64[1] 7");
  CHECK(Tensor::from<int64_t>({1}, {0}).toString() == "i64[1] 0");
  CHECK(Tensor::from<float>({2}, {0, 3}).toString() == "f32[2] 0 3");
  CHECK(Tensor::from<float>({}, {5}).toString() == "f32[] 5");
  CHECK(Tensor::from<float>({0}, {}).toString() == "f32[0]");
  CHECK(Tensor::from<bool>({2}, {true, false}).toString() == "bool[2] true false");
  CHECK(Tensor::from<float>({1, 2}, std::vector<float>{1, 2}).toString() == "f32[1,2] 1 2");
}

TEST_CASE("braces around integers are axes or sizes", "[braces]") {
  Graph graph;
  const SDVariable x = graph.handle(graph.addPlaceholder({DType::f32, Shape{2, 3}}));
  CHECK(sum(x).getShape().empty());
  CHECK(sum(x, {}).getShape() == Shape{2, 3});
  CHECK(sum(x, {0}).getShape() == Shape{3});
  CHECK(sum(x, {1}).getShape() == Shape{2});
  CHECK(sum(x, {0, 1}, KeepDims::yes).getShape() == Shape{1, 1});
  CHECK(sum(x, Sizes{1}).getShape() == Shape{2});
  CHECK(reshape(x, {6}).getShape() == Shape{6});
  CHECK(reshape(x, {x.getShape()[1], 2}).getShape() == Shape{3, 2});
}

TEST_CASE("braces around names and variables are a list of values", "[braces]") {
  Graph graph;
  const SDVariable a = graph.handle(graph.addConstant(f32({1}))).rename("a");
  graph.handle(graph.addConstant(f32({2}))).rename("b");
  const auto resolved = [&](const VariableList& list) { return graph.resolve(list); };
  CHECK(resolved({}).empty());
  CHECK(resolved({"b"}) == ValueIds{1});
  CHECK(resolved({"b", "a"}) == ValueIds{1, 0});
  CHECK(resolved({a, "b"}) == ValueIds{0, 1});
  CHECK(resolved(std::vector<std::string>{"a", "b"}) == ValueIds{0, 1});
}
