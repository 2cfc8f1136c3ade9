#include "graph/infer.h"

#include <dodiff/dodiff.h>

#include "graph/build.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// A graph with the placeholder x, which is f32[b,n,6].
struct Inference {
  SDVariable input(std::optional<Shape> shape, DType dtype = DType::f32) {
    return graph.handle(graph.addPlaceholder({dtype, std::move(shape)}));
  }
  std::string elements(const SDVariable& value) const { return toString(graph.value(graph.idOf(value)).elements); }
  static std::string type(const SDVariable& value) { return toString(typeOf(value)); }

  Graph graph;
  SDVariable x = input(Shape{"b", "n", 6});
};

}  // namespace

TEST_CASE_METHOD(Inference, "shape rules keep names and expressions", "[infer]") {
  CHECK(type(reshape(x, {-1, 3})) == "f32[2*b*n,3]");
  CHECK(type(reshape(x, {"b", -1})) == "f32[b,6*n]");
  CHECK(type(concat({x, x, input(Shape{"b", 1, "k"})}, 1)) == "f32[b,2*n+1,6]");
  CHECK(type(mmul(x, matrixTranspose(x))) == "f32[b,n,n]");
  CHECK(type(sum(x, {1}, KeepDims::yes)) == "f32[b,1,6]");
  CHECK(type(stridedSlice(x, {0, 1}, {INT64_MAX, 5}, {1, 2}, {0, 2})) == "f32[b,n,2]");
}

TEST_CASE_METHOD(Inference, "a name that is broadcast may still be 1", "[infer]") {
  CHECK(type(x + input(Shape{8, 1})) == "f32[b,8,6]");
  CHECK(type(x + input(Shape{"n", "k"})) == "f32[b,n,6]");
  CHECK(type(x + input(Shape{"m", 6})) == "f32[b,?,6]");
}

TEST_CASE_METHOD(Inference, "sizes are followed through arithmetic and ops that move them", "[infer]") {
  const SDVariable sizes = shape(x);
  CHECK(elements(sizes) == "[b,n,6]");
  CHECK(elements(size(x)) == "[6*b*n]");
  CHECK(elements(sizes * 2 - 1) == "[2*b-1,2*n-1,11]");
  CHECK(elements((sizes + 1) / 2) == "[(b+1)/2,(n+1)/2,3]");
  CHECK(elements((sizes - 9) / 2) == "[?,?,-1]");
  CHECK(elements(concat({sizes, input(Shape{1}, DType::i64)}, 0)) == "[b,n,6,?]");

  const SDVariable reversed = stridedSlice(sizes, {-1}, {INT64_MIN}, {-1});
  CHECK(type(reshape(x, reversed)) == "f32[6,n,b]");
  CHECK(type(reshape(x, {Dim("n") / 2, 2, -1})).starts_with("f32[n/2,2,"));

  const Tensor* last = knownValue(stridedSlice(sizes, {2}, {3}, {1}));
  REQUIRE(last != nullptr);
  CHECK_THAT(*last, equalTo(i64({6})));
}

TEST_CASE_METHOD(Inference, "what depends on a feed's values stays unknown", "[infer]") {
  CHECK(type(reshape(x, input(Shape{2}, DType::i64))) == "f32[?,?]");
  CHECK(type(sum(x, input(Shape{1}, DType::i64))) == "f32[?,?]");
  CHECK(type(reshape(x, input(Shape{"rank"}, DType::i64))) == "f32[*]");
}

TEST_CASE_METHOD(Inference, "a rank may be unknown until an op settles it", "[infer]") {
  const SDVariable squeezed = squeeze(x);
  CHECK(!squeezed.hasRank());
  CHECK_FAILS(squeezed.getShape(), "the rank of \"squeeze\" is not known");
  CHECK(type(squeezed > x) == "bool[*]");
  CHECK(type(shape(squeezed)) == "i64[?]");
  CHECK(type(sum(squeezed)) == "f32[]");
  CHECK(type(reshape(squeezed, {-1, 6})) == "f32[?,6]");
  CHECK_FAILS(squeezed + shape(x), "cannot mix f32[*] and i64[3]");
}

TEST_CASE_METHOD(Inference, "only small constants are folded as nodes are added", "[infer]") {
  const auto doubled = [&](int64_t count) { return constantBeside(x, Tensor::ones(DType::f32, {count})) * 2; };
  const Tensor* folded = knownValue(doubled(kMaxInferredElements));
  REQUIRE(folded != nullptr);
  CHECK_THAT(*folded, equalTo(Tensor::full(DType::f32, {kMaxInferredElements}, 2)));
  CHECK(knownValue(doubled(kMaxInferredElements + 1)) == nullptr);
  CHECK(knownValue(constantBeside(x, i32({1})) / 0) == nullptr);
}
