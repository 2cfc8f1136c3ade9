#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/matmul.h>
#include <dodiff/shape.h>

#include "tests/ops/case.h"

namespace dodiff::test {
namespace {

void knownRows(Table& t) {
  const Tensor matrix = f32({2, 3}, {1, 2, 3, 4, 5, 6});
  t.add("matrices", mmul, {matrix, f32({3, 2}, {1, 0, 0, 1, 2, -1})})
      .gives(f32({2, 2}, {7, -1, 16, -1}))
      .hasGradients(f32({2, 2}, {1, 0, 0, 2}), {f32({2, 3}, {1, 0, 2, 0, 2, -2}), f32({3, 2}, {1, 8, 2, 10, 3, 12})});
  t.add("a matrix by a vector", mmul, {matrix, f32({1, 0, -2})})
      .gives(f32({-5, -8}))
      .hasGradients({f32({2, 3}, {1, 0, -2, 1, 0, -2}), f32({5, 7, 9})});
  t.add("a vector by a matrix", mmul, {f32({1, -1}), matrix}).gives(f32({-3, -3, -3}));
  t.add("two vectors", mmul, {f32({1, 2}), f32({3, 4})}).gives(f32({}, {11})).hasGradients({f32({3, 4}), f32({1, 2})});
  t.add("a batch by shared weights", mmul, {f32({2, 1, 2}, {1, 2, 3, 4}), f32({2, 1}, {10, 1})})
      .gives(f32({2, 1, 1}, {12, 34}))
      .hasGradients({f32({2, 1, 2}, {10, 1, 10, 1}), f32({2, 1}, {4, 6})});
  t.add("NaN and infinity", mmul, {f32({3, 2}, {kNan, 1, kInf, 1, 1, 1}), f32({2, 2}, {0, 1, 1, 1})})
      .gives(f32({3, 2}, {kNan, kNan, kNan, kInf, 1, 2}));
  t.add("an empty inner axis", mmul, {random({2, 0}), random({0, 1})}).gives(f32({2, 1}, {0, 0}));
  t.add("no rows", mmul, {random({0, 2}), random({2, 1})})
      .gives(f32({0, 1}, {}))
      .hasGradients({f32({0, 2}, {}), f32({2, 1}, {0, 0})});
  t.add("an empty batch", mmul, {random({0, 3, 2}), random({2, 1})}).gives(f32({0, 3, 1}, {}));
  for (const DType dtype : kIntegerTypes) {
    t.add("integers", mmul, {tensorOf(dtype, {1, 2}, {2, 3}), tensorOf(dtype, {2, 1}, {4, 5})})
        .gives(tensorOf(dtype, {1, 1}, {23}));
  }
  t.add("matrixTranspose", matrixTranspose, {f32({1, 2, 3}, {1, 2, 3, 4, 5, 6})})
      .gives(f32({1, 3, 2}, {1, 4, 2, 5, 3, 6}));
}

void randomRows(Table& t) {
  t.add("matrices", mmul, {random({"n", "k"}), random({"k", "m"})});
  t.add("a matrix by a vector", mmul, {random({"n", "k"}), random({"k"})});
  t.add("a vector by a batch", mmul, {random({"k"}), random({"b", "k", "m"})});
  t.add("a batch by a vector", mmul, {random({"b", "n", "k"}), random({"k"})});
  t.add("two vectors", mmul, {random({"k"}), random({"k"})});
  t.add("an outer product", mmul, {random({"n", 1}), random({1, "m"})});
  t.add("batches", mmul, {random({"b", "n", "k"}), random({"b", "k", "m"})});
  t.add("a batch by shared weights", mmul, {random({2, "b", "n", "k"}), random({"k", "m"})});
  t.add("shared weights by a batch", mmul, {random({"n", "k"}), random({"b", "k", "m"})});
  t.add("batches that broadcast", mmul, {random({2, 1, "n", "k"}), random({3, "k", "m"})});
  t.add("transposed operands", [](Var a, Var b) { return mmul(matrixTranspose(a), matrixTranspose(b)); },
        {random({"k", "n"}), random({"m", "k"})});
  t.add("by its own transpose", [](Var a) { return mmul(a, matrixTranspose(a)); }, {random({2, "n", "k"})});
  t.add("a dense layer", [](Var x, Var w, Var b) { return tanh(mmul(x, w) * 0.125 + b); },
        {random({"n", "k"}), random({"k", "m"}), random({"m"})});
  t.add("a dense layer keeps NaN", [](Var x, Var w, Var b) { return nn::relu(mmul(x, w) + b); },
        {f32({3, 1}, {kNan, 1, -4}), f32({1, 1}, {2}), f32({1})})
      .gives(f32({3, 1}, {kNan, 3, 0}));
}

void errorRows(Table& t) {
  t.add("unequal inner sizes", mmul, {random({2, 3}), random({4, 5})})
      .fails("mmul \"mmul\": cannot multiply f32[2,3] by f32[4,5]: the inner sizes are 3 and 4");
  t.add("an inner size of 1", mmul, {random({2, 1}), random({4, 5})}).fails("the inner sizes are 1 and 4");
  t.add("a vector of another size", mmul, {random({2, 3}), random({4})}).fails("the inner sizes are 3 and 4");
  t.add("unequal batches", mmul, {random({2, 1, 1}), random({3, 1, 1})}).fails("the batch axes do not broadcast");
  t.add("a scalar", mmul, {random({}), random({1, 1})}).fails("cannot multiply f32[] by f32[1,1]");
  t.add("two types", mmul, {random({1, 1}), random(DType::f64, {1, 1})}).fails("cannot mix f32[1,1] and f64[1,1]");
  t.add("matrixTranspose of a vector", matrixTranspose, {random({2})}).fails("needs two axes, but \"x0\" is f32[2]");
}

void unknownRankRows(Table& t) {
  // With named sizes, `squeeze` leaves the rank open.
  const auto squeezed = [](Var a, Var b) { return mmul(squeeze(a), squeeze(b)); };
  t.add("squeezed to two vectors", squeezed, {f32({1, 2}, {1, 2}), f32({2, 1}, {3, 4})}).gives(f32({}, {11}));
  t.add("squeezed to a vector and a batch", squeezed, {random({1, "k"}), random({2, "k", "m"})});
  t.add("squeezed to a matrix and a vector", squeezed, {random({"n", "k"}), random({"k", 1})});
  const auto hidden = [](Var x, Var sizes) { return matrixTranspose(squeeze(reshape(x, sizes))); };
  t.add("a transpose of fed sizes", hidden, {f32({1, 2, 3, 4}), i64({2, 1, 2})}).gives(f32({2, 2}, {1, 3, 2, 4}));
}

void einsumRows(Table& t) {
  const auto of1 = [](const char* equation) { return [=](Var a) { return einsum(equation, {a}); }; };
  const auto of2 = [](const char* equation) { return [=](Var a, Var b) { return einsum(equation, {a, b}); }; };
  const Tensor square = f32({2, 2}, {1, 2, 3, 4});
  const Tensor cube = f32({2, 2, 2}, {1, 2, 3, 4, 5, 6, 7, 8});
  t.add("a transpose", of1("ba"), {square}).gives(f32({2, 2}, {1, 3, 2, 4}));
  t.add("a trace", of1("ii"), {square}).gives(f32({}, {5})).hasGradients({f32({2, 2}, {1, 0, 0, 1})});
  t.add("diagonals", of1("...ii -> ...i"), {cube}).gives(f32({2, 2}, {1, 4, 5, 8}));
  t.add("a diagonal across an axis", of1("iji->ij"), {cube}).gives(f32({2, 2}, {1, 3, 6, 8}));
  t.add("a diagonal of three axes", of1("iii->i"), {cube}).gives(f32({1, 8}));
  t.add("a scalar", of2(",i"), {f32({}, {2}), f32({1, 3})}).gives(f32({2, 6}));
  t.add("an outer product", of2("i,j->ji"), {f32({1, 2}), f32({3, 5})}).gives(f32({2, 2}, {3, 6, 5, 10}));
  t.add("two inner axes", of2("bij,ji"), {cube, square}).gives(f32({29, 69}));
  t.add("an axis of one operand", of2("ij,k->i"), {square, f32({1, 2})}).gives(f32({9, 21}));
  t.add("an inner axis of size 1", of2("i,i"), {f32({2}), f32({1, 2})}).gives(f32({}, {6}));
  t.add("an empty inner axis", of2("ij,j"), {random({2, 0}), random({0})}).gives(f32({0, 0}));
  t.add("three operands", [](Var a, Var b, Var c) { return einsum("i,ij,j->", {a, b, c}); },
        {f32({1, -1}), square, f32({1, 2})})
      .gives(f32({}, {-6}));
  t.add("ellipses that broadcast", of2("...ij,...jk"), {random({2, 1, "n", "k"}), random({3, "k", "m"})});
  t.add("heads", of2("bqhd,bkhd->bhqk"), {random({2, "q", 3, "d"}), random({2, "k", 3, "d"})});

  t.add("too few operands", of1("i,j"), {square}).fails("einsum \"i,j\": it is for 2 operands, but got 1");
  t.add("too few letters", of1("i"), {square}).fails("\"i\" does not name the axes of f32[2,2]");
  t.add("too many letters", of1("ij...k"), {square}).fails("does not name the axes");
  t.add("two ellipses", of1("...i..."), {square}).fails("it has '.' where a letter belongs");
  t.add("a new letter", of1("ij->k"), {square}).fails("no operand has the result's axis k");
  t.add("a repeated letter", of1("ij->ii"), {square}).fails("the result has the axis i twice");
  t.add("a slanted diagonal", of1("ii"), {random({2, 3})})
      .fails("the axes of f32[2,3] that are named i differ in size");
  t.add("swapped inner sizes", of2("ij,ij"), {random({2, 3}), random({3, 2})}).fails("cannot broadcast");

  const auto along = [](const Sizes& i, const Sizes& j) {
    return [=](Var a, Var b) { return tensorMmul(a, b, i, j); };
  };
  t.add("tensorMmul", along({-1, 1}, {0, 1}), {cube, square}).gives(f32({29, 69}));
  t.add("tensorMmul", along({0}, {1}), {random({"k", "n"}), random({2, "k", "m"})});
  t.add("tensorMmul with unpaired axes", along({0}, {}), {square, square}).fails("the axes [0] and [] do not pair up");
  t.add("linear", [](Var x, Var w, Var b) { return nn::linear(x, w, b); }, {f32({1, -1}), square, f32({10, 20})})
      .gives(f32({8, 18}));
}

}  // namespace

void matmulCases(Table& t) {
  knownRows(t);
  randomRows(t);
  unknownRankRows(t);
  einsumRows(t);
  errorRows(t);
}

}  // namespace dodiff::test
