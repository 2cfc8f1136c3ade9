#include <cmath>
#include <numeric>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "ops/registry.h"
#include "tests/runtime/fused/body.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr Tolerance kFewUlps{.relative = 1e-6, .absolute = 1e-37};

/// Operands that broadcast to every combination of some values.
Variables everyCombination(Body& body, DType dtype, size_t count) {
  const std::vector<double> values = {0, -0.0, 1, -1, 0.3, -0.7, 1.5, -2.5, 3, 7.25, -30, kInf, -kInf, kNan};
  Variables operands;
  for (Sizes shape = {std::ssize(values)}; operands.size() < count; shape.push_back(1)) {
    operands.push_back(body.input(tensorOf(dtype, shape, values)));
  }
  return operands;
}

/// Empty if the op does not take these operands.
Variables tryToApply(const OpDef& op, const Variables& operands) {
  try {
    return applyAll(op, operands);
  } catch (const Error&) {
    return {};
  }
}

bool canFuse(const SDVariable& result) {
  const Graph& graph = Graph::of(result);
  return fused::canFuse(graph, graph.producer(graph.idOf(result)));
}

Tensor everyHalf(DType dtype) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  return Tensor::borrowBytes(dtype, {std::ssize(bits)}, std::as_bytes(std::span(bits))).clone();
}

}  // namespace

TEST_CASE("Every elementwise op on f32 or bool has a formula that agrees with its evaluation", "[fused]") {
  for (const auto& [name, op] : builtinOps().all()) {
    if (!op->traits.elementwise || op->decompose) continue;
    for (const DType dtype : {DType::f32, DType::boolean}) {
      CAPTURE(name, toString(dtype));
      Body body;
      const Variables results = tryToApply(*op, everyCombination(body, dtype, op->operands.size()));
      if (results.empty()) continue;
      CHECK(canFuse(results[0]));
      if (!canFuse(results[0])) continue;
      body.setOutputs(results);
      body.check(kFewUlps);
    }
  }
}

TEST_CASE("Formulas read attributes and constants", "[fused]") {
  Body body;
  const SDVariable x = everyCombination(body, DType::f32, 1)[0];
  const SDVariable always = constantBeside(x, Tensor::scalar(true));
  body.setOutputs({nn::elu(x, 0.25), x / 4, x / 3, x / 0, 2 / x, where(x > 0, 0, x), where(x > 0, x, 0),
                   where(x > 0, scalarLike(x, 2), -3), where(always, x, 1), logicalXor(x < 1, always)});
  body.check(kFewUlps);
}

TEST_CASE("Loops cast and select elements of up to 32 bits, for every tail length", "[fused]") {
  using enum DType;
  for (const DType from : {boolean, i8, u8, i16, u16, i32, u32, f16, bf16, f32}) {
    for (int64_t size = 1; size <= 33; ++size) {
      CAPTURE(toString(from), size);
      Body body;
      const double limit = isFloat(from) ? 100 : std::ldexp(1, static_cast<int>(8 * byteSize(from)) - 1);
      const Domain domain = from >= u8 && from <= u32 ? Domain{0, 2 * limit} : Domain{-limit, limit};
      const SDVariable x = body.input(randomTensor(from, {2, size}, 1, domain));
      const SDVariable perRow = body.input(randomTensor(from, {2, 1}, 2, domain));
      Variables outputs = {where(body.input(randomTensor(boolean, {size}, 3)), x, perRow)};
      for (const DType to : {boolean, f16, bf16, f32}) {
        if (to != from) outputs.push_back(castTo(x, to));
      }
      body.setOutputs(outputs);
      body.check();
    }
  }
}

TEST_CASE("Loops widen every half exactly, and round ties between halves to even", "[fused]") {
  for (const DType half : {DType::f16, DType::bf16}) {
    CAPTURE(toString(half));
    Body body;
    const SDVariable x = castTo(body.input(everyHalf(half)), DType::f32);
    const double halfUlp = half == DType::f16 ? 0x1p-11 : 0x1p-8;
    body.setOutputs({x, castTo(x, half), castTo(x * (1 + halfUlp), half), castTo(x * 1.5, half), castTo(x / 8, half)});
    body.check();
  }
}

TEST_CASE("Loops refuse what their lanes cannot compute", "[fused]") {
  Body body;
  const SDVariable x = body.input(f32({1, 2}));
  const SDVariable wide = body.input(f64({1, 2}));
  const SDVariable half = body.input(tensorOf(DType::f16, {2}, {1, 2}));
  const SDVariable count = body.input(i32({1, 2}));
  for (const SDVariable& refused : {wide + wide, half + half, count + count, count < count, castTo(x, DType::i32),
                                    castTo(wide, DType::f32), sum(wide), prod(x), reshape(x, {2, 1}), x}) {
    CAPTURE(refused.name());
    CHECK_FALSE(canFuse(refused));
  }
  CHECK(canFuse(sum(x)));

  Body halves;
  halves.setOutputs({-halves.input(tensorOf(DType::f16, {2}, {1, 2}))});
  CHECK_FAILS(halves.loop(), "cannot be part of a fused loop");
}
