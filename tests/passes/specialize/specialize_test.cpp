#include "passes/specialize/specialize.h"

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/grad.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Specializing : Sketch {
  /// For the sizes of the arguments, and the values of those that decide a size.
  Graph specialized(const Variables& outputs, const std::string& opWithKernel = "") const {
    const auto pass = [&](Graph& graph) {
      const std::vector<bool> decides = decidesShapes(graph);
      std::vector<Value> facts;
      for (const Tensor& argument : arguments()) {
        const bool isKey = decides[graph.inputs()[facts.size()]];
        facts.push_back({.type = Type::of(argument), .constant = isKey ? std::optional(argument) : std::nullopt});
      }
      graph = specialize(graph, facts, [&](const Graph&, const Node& node) { return node.op->name == opWithKernel; });
    };
    Graph result = after(pass, outputs);
    for (ValueId value = 0; value < result.valueCount(); ++value) CHECK(result.type(value).isConcrete());
    return result;
  }

  SDVariable x = input(randomTensor(DType::f32, {4, 6}, 1), Shape{"n", 6});
};

}  // namespace

TEST_CASE_METHOD(Specializing, "arithmetic on sizes folds", "[passes]") {
  CHECK(opsOf(specialized({reshape(x, expandDims(sizeAt(x, 0) * 6, {0}))})) == "reshape");
  CHECK(opsOf(specialized({x / castTo(size(x), DType::f32)})) == "div");
}

TEST_CASE_METHOD(Specializing, "a mean is a plain sum where nothing cancels against it", "[passes]") {
  const SDVariable terms = square(x);
  CHECK(opsOf(specialized({mean(terms), shape(terms)})) == "square sum div");
  CHECK(opsOf(specialized({mean(terms, {1}) + 1e-5})) == "square sum div add");
  CHECK(countOf(specialized({mean(terms, {1}) - square(mean(x, {1}))}), "max") == 2);
  const SDVariable loss = mean(exp(x));
  CHECK(countOf(specialized({loss, grad(loss, x)}), "max") == 0);
  CHECK(countOf(specialized({terms - mean(terms)}), "max") == 1);
  CHECK(countOf(specialized({x - mean(reshape(x, {-1}))}), "max") == 1);
}

TEST_CASE_METHOD(Specializing, "an input that is read as sizes is folded in, and no other", "[passes]") {
  const SDVariable half = input(i64({1, 6}));
  const SDVariable offset = input(i64({1, 6}));
  const Variables outputs = {reshape(x, half * 2), offset + shape(x)};
  const Graph whole = graph(outputs);
  const std::vector<bool> decides = decidesShapes(whole);
  CHECK_FALSE(decides[whole.inputs()[0]]);
  CHECK(decides[whole.inputs()[1]]);
  CHECK_FALSE(decides[whole.inputs()[2]]);
  CHECK(opsOf(specialized(outputs)) == "reshape add");
}

TEST_CASE_METHOD(Specializing, "a composite is decomposed unless it has a kernel", "[passes]") {
  CHECK(opsOf(specialized({nn::softmax(x)}, "softmax")) == "softmax");
  const Graph plain = specialized({nn::softmax(x)});
  CHECK(countOf(plain, "softmax") == 0);
  CHECK(countOf(plain, "exp") == 1);
}

TEST_CASE_METHOD(Specializing, "halves are computed in f32 but moved as they are", "[passes]") {
  const SDVariable half = input(randomTensor(DType::f16, {2, 3}, 2));
  CHECK(opsOf(specialized({exp(half)})) == "cast exp cast");
  CHECK(opsOf(specialized({transpose(half)})) == "permute");
}

TEST_CASE_METHOD(Specializing, "empty results need no op, but a sum over nothing does", "[passes]") {
  const SDVariable none = input(Tensor::zeros(DType::f32, {0, 3}), Shape{"m", 3});
  CHECK(opsOf(specialized({exp(none)})).empty());
  CHECK_THAT(valueOf(sum(exp(none), {0})), equalTo(f32({0, 0, 0})));
  CHECK(countOf(specialized({sum(exp(none), {0})}), "exp") == 0);
}

TEST_CASE_METHOD(Specializing, "sizes that turn out not to fit are reported at their op", "[passes]") {
  const Graph whole = graph({reshape(x, {5, -1}).rename("fifths")});
  const std::vector<Value> facts = {{Type::of(arguments()[0])}};
  CHECK_FAILS(specialize(whole, facts, [](const Graph&, const Node&) { return false; }), "\"fifths\"");
}
