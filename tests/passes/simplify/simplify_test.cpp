// Algebraic simplification and CSE.

#include "passes/simplify/simplify.h"

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/logic.h>
#include <dodiff/matmul.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "passes/simplify/cse.h"
#include "tests/passes/sketch.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

struct Simplifying : Sketch {
  std::string simplified(const Variables& outputs) const { return opsOf(after(simplify, outputs)); }
  std::string merged(const Variables& outputs) const { return opsOf(after(mergeCommonSubexpressions, outputs)); }

  SDVariable x = input(f32({2, 3}, {0.5, -2, 0, kInf, -kInf, kNan}));
  SDVariable y = random({2, 3});
  SDVariable row = random({3});
  SDVariable block = random({2, 3, 4});
};

}  // namespace

TEST_CASE_METHOD(Simplifying, "constants fold, but variables do not", "[passes]") {
  CHECK(simplified({x + sqrt(constant(f32({4, 9, 16})))}) == "add");
  CHECK(simplified({x + sqrt(variable(f32({4, 9, 16})))}) == "sqrt add");
}

TEST_CASE_METHOD(Simplifying, "a node of several results folds once its operands turn out to be constant", "[passes]") {
  const SDVariable decided = where(constant(bools({}, {1})), constant(f32({4, 9, 16})), row);
  CHECK(simplified({x + split(decided, 3, 0)[1]}) == "add");
}

TEST_CASE_METHOD(Simplifying, "sums and matmuls that add nothing up become views and products", "[passes]") {
  CHECK(simplified({sum(expandDims(x, {1}), {1}) * y}) == "mul");
  CHECK(opsOf(after(expandOuterProducts, {mmul(reshape(x, {6, 1}), reshape(row, {1, 3}))})) == "reshape reshape mul");
  CHECK(simplified({sum(x, {1})}) == "sum");
}

TEST_CASE_METHOD(Simplifying, "views that keep the order of the elements become one reshape", "[passes]") {
  CHECK(simplified({expandDims(reshape(x, {6}), {0})}) == "reshape");
  CHECK(simplified({squeeze(expandDims(identity(x), {1}), {1})}).empty());
  CHECK(simplified({permute(expandDims(x, {0}), {1, 0, 2})}) == "reshape");
  CHECK(simplified({stridedSlice(x, {0}, {2}, {1})}).empty());

  CHECK(simplified({reshape(transpose(x), {2, 3})}) == "permute reshape");
  CHECK(simplified({stridedSlice(x, {0}, {1}, {1})}) == "slice");
  CHECK(simplified({stridedSlice(x, {1}, {-3}, {-1})}) == "slice");
}

TEST_CASE_METHOD(Simplifying, "permutations combine", "[passes]") {
  CHECK(simplified({permute(permute(block, {1, 0, 2}), {0, -1, 1})}) == "permute");
  CHECK(simplified({permute(permute(block, {1, 2, 0}), {2, 0, 1})}).empty());
}

TEST_CASE_METHOD(Simplifying, "a transposed matmul is computed transposed, unless it is also needed as it is",
                 "[passes]") {
  const SDVariable product = mmul(y, random({3, 4}));
  CHECK(simplified({transpose(product), product}) == "mmul permute");
  CHECK(simplified({transpose(mmul(transpose(y), random({2, 5})))}) == "permute mmul");
  CHECK(simplified({transpose(mmul(block, random({4, 2})))}) == "mmul permute");
}

TEST_CASE_METHOD(Simplifying, "a view of a broadcast needs only the broadcast", "[passes]") {
  CHECK(simplified({broadcastTo(broadcastTo(row, {2, 3}), {4, 2, 3})}) == "broadcast");
  CHECK(simplified({transpose(broadcastTo(random({}), {2, 3}))}) == "broadcast");
  CHECK(simplified({transpose(broadcastTo(row, {2, 3}))}) == "broadcast permute");
}

TEST_CASE_METHOD(Simplifying, "a broadcast moves behind elementwise ops, and is never lost", "[passes]") {
  CHECK(simplified({x * broadcastTo(row, {2, 3})}) == "mul");
  CHECK(simplified({exp(broadcastTo(row, {2, 3}))}) == "exp broadcast");
  CHECK(simplified({row + constant(Tensor::full(DType::f32, {2, 3}, 5))}) == "add broadcast");
  CHECK(simplified({row + constant(f32({2, 1}, {5, 6}))}) == "add");
  CHECK(simplified({sum(broadcastTo(row, {2, 3}))}) == "broadcast sum");
}

TEST_CASE_METHOD(Simplifying, "only operands that change nothing are dropped", "[passes]") {
  CHECK(simplified({1 * x, x * 1, x / 1, pow(x, 1)}).empty());
  CHECK(simplified({row * constant(Tensor::ones(DType::f32, {2, 3}))}) == "broadcast");

  CHECK(simplified({1 / x, pow(1, x)}) == "div pow");
  CHECK(simplified({x * constant(f32({1, 1, 2}))}) == "mul");
  CHECK(simplified({x * 0, x - x, x / x}) == "mul sub div");
  CHECK(simplified({castTo(castTo(y, DType::bf16), DType::f32)}) == "cast cast");
}

TEST_CASE_METHOD(Simplifying, "small whole powers become multiplications", "[passes]") {
  CHECK(simplified({pow(x, 2), pow(x, 3)}) == "square cube");
  CHECK(simplified({pow(x, 0.5), pow(2, x), pow(x, constant(f32({2, 3, 2})))}) == "pow pow pow");
}

TEST_CASE_METHOD(Simplifying, "two negations cancel", "[passes]") {
  CHECK(simplified({neg(neg(x))}).empty());
  CHECK(simplified({neg(neg(neg(x)))}) == "neg");
  CHECK(simplified({neg(abs(neg(x)))}) == "neg abs neg");
}

TEST_CASE_METHOD(Simplifying, "a where with a known or negated condition is decided", "[passes]") {
  CHECK(simplified({where(constant(bools({1, 1, 1})), x, exp(y))}).empty());
  CHECK(simplified({where(constant(bools({}, {0})), x, row)}) == "broadcast");
  CHECK(simplified({where(~(x < 0), x, y)}) == "lt where");
  CHECK(simplified({where(constant(bools({1, 0, 1})), x, y)}) == "where");
}

TEST_CASE_METHOD(Simplifying, "a replacement takes over the name", "[passes]") {
  const Graph result = after(simplify, {pow(x, 2).rename("area")});
  CHECK(result.name(result.outputs()[0]) == "area");
}

TEST_CASE_METHOD(Simplifying, "equal computations merge", "[passes]") {
  CHECK(merged({exp(x * 2), exp(x * 2), exp(2 * x)}) == "mul exp");
}

TEST_CASE_METHOD(Simplifying, "computations that differ in anything stay apart", "[passes]") {
  CHECK(merged({x - y, y - x}) == "sub sub");
  CHECK(merged({exp(x), exp(y)}) == "exp exp");
  CHECK(merged({sum(y, {0}), sum(y, {1}), sum(y, {1}, KeepDims::yes)}) == "sum sum sum");
  CHECK(merged({y / 0.0, y / -0.0}) == "div div");
  CHECK(merged({exp(variable(f32({1, 2}))), exp(variable(f32({1, 2})))}) == "exp exp");
}

TEST_CASE_METHOD(Simplifying, "a mask of rows stays one element for each row", "[passes]") {
  const SDVariable isKept = input(bools({6, 1}, {1, 0, 0, 1, 1, 0}));
  const SDVariable ones = broadcastTo(castTo(isKept, DType::f32), {6, 4});
  CHECK(simplified({reshape(ones, {2, 3, 4}) > 0}) == "reshape broadcast");
  CHECK(simplified({sum(transpose(ones), {0}) > 0}) == "reshape");
  CHECK(simplified({stridedSlice(ones, {1}, {3}, {1}, {1}) > 0}) == "broadcast");
  CHECK(simplified({isKept | isKept}).empty());

  CHECK(simplified({reshape(ones, {4, 6}) > 0}).ends_with("gt"));
  CHECK(simplified({sum(ones, {0}) > 0}).ends_with("sum gt"));
  CHECK(simplified({stridedSlice(ones, {1}, {3}, {1}, {0}) > 0}).ends_with("slice gt"));
  CHECK(simplified({broadcastTo(row, {2, 3}) > 0}) == "gt broadcast");
}
