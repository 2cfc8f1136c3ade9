#include <array>
#include <cmath>
#include <numeric>
#include <set>

#include <dodiff/activations.h>
#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>

#include "graph/build.h"
#include "ops/support/registry.h"
#include "runtime/jit/casts.h"
#include "tests/runtime/jit/body.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

constexpr Tolerance kFewUlps{.relative = 1e-6, .absolute = 1e-37};

constexpr std::array kComputedTypes = {DType::boolean, DType::i8,  DType::i16, DType::i32, DType::i64, DType::u8,
                                       DType::u16,     DType::u32, DType::u64, DType::f32, DType::f64};

Tensor notableValues(DType dtype) {
  if (!isInteger(dtype)) {
    return f64({0, -0.0, 1, -1, 0.3, -0.7, 1.5, -2.5, 3, 7.25, -30, kInf, -kInf, kNan}).castTo(dtype);
  }
  Sizes values = {0, 1, 2, 7, 8, 31, 32, 63, 64, -1, -5, 0x1234'5678'9abc'def1};
  for (const int bit : {7, 15, 31, 63}) values.insert(values.end(), {int64_t{1} << bit, (int64_t{1} << bit) - 1});
  return i64(values).castTo(dtype);
}

/// Operands that broadcast to every combination of some values.
Variables everyCombination(Body& body, DType dtype, size_t count) {
  const Tensor values = notableValues(dtype);
  Variables operands;
  for (Sizes shape = {values.size()}; operands.size() < count; shape.push_back(1)) {
    operands.push_back(body.input(values.reshape(shape)));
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
  return jit::canFuse(graph, graph.producer(graph.idOf(result)));
}

Tensor everyHalf(DType dtype) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  return Tensor::borrowBytes(dtype, {std::ssize(bits)}, std::as_bytes(std::span(bits))).clone();
}

}  // namespace

TEST_CASE("Every elementwise op has a formula that agrees with its evaluation", "[fused]") {
  // These choose a method and a number of terms for each element, which straight-line code cannot.
  const std::set<std::string_view> iterative = {"beta_density", "betainc", "gamma_density",
                                                "igamma",       "igammac", "polygamma"};
  for (const auto& [name, op] : builtinOps().all()) {
    if (!op->traits.elementwise || op->decompose) continue;
    for (const DType dtype : kComputedTypes) {
      CAPTURE(name, toString(dtype));
      Body body;
      const Variables results = tryToApply(*op, everyCombination(body, dtype, op->operands.size()));
      if (results.empty()) continue;
      const bool mayThrow = isInteger(dtype) && (name == "div" || name == "fmod" || name == "pow");
      CHECK(canFuse(results[0]) == (!mayThrow && !iterative.contains(name)));
      if (!canFuse(results[0])) continue;
      body.setOutputs(results);
      body.check(results[0].dataType() == DType::f64 ? Tolerance{.relative = 1e-15} : kFewUlps);
    }
  }
}

TEST_CASE("Formulas read attributes and constants", "[fused]") {
  Body body;
  const SDVariable x = everyCombination(body, DType::f32, 1)[0];
  const SDVariable always = constantBeside(x, Tensor::scalar(true));
  body.setOutputs({nn::elu(x, 0.25), x / 4, x / 3, x / 0, 2 / x, where(x > 0, 0, x), where(x > 0, x, 0),
                   where(x > 0, scalarLike(x, 2), -3), where(always, x, 1), logicalXor(x < 1, always), maximum(x, 2),
                   minimum(x, -2), maximum(x, 0), minimum(x, kNan)});
  body.check(kFewUlps);
}

TEST_CASE("Loops cast and select elements of every type, for every tail length", "[fused]") {
  using enum DType;
  for (const DType from : {boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64}) {
    for (int64_t size = 1; size <= 33; ++size) {
      CAPTURE(toString(from), size);
      Body body;
      const double limit = isFloat(from) ? 100 : std::ldexp(1, static_cast<int>(8 * byteSize(from)) - 1);
      const Domain domain = from >= u8 && from <= u64 ? Domain{0, 2 * limit} : Domain{-limit, limit};
      const SDVariable x = body.input(randomTensor(from, {2, size}, 1, domain));
      const SDVariable perRow = body.input(randomTensor(from, {2, 1}, 2, domain));
      Variables outputs = {where(body.input(randomTensor(boolean, {size}, 3)), x, perRow)};
      for (const DType to : {boolean, i8, u16, f16, bf16, f32}) {
        if (to != from && jit::canCast(from, to)) outputs.push_back(castTo(x, to));
      }
      body.setOutputs(outputs);
      body.check();
    }
  }
}

TEST_CASE("Casts in loops wrap, saturate and round as the plain ones do", "[fused]") {
  std::vector<double> edges = {kNan, kInf, 0.9, 1e300, 0x1.fffffefffp127, 0x1.ffffffp127, 1e-40};
  for (const int bit : {7, 8, 15, 16, 31, 32, 63, 64}) {
    for (const double factor : {1.0, 1 - 0x1p-24, 1 - 0x1p-53, 1.001}) edges.push_back(std::ldexp(factor, bit));
  }
  for (const double edge : std::vector(edges)) edges.push_back(-edge);
  // Rounded to a double first, these would be ties between floats.
  const Sizes nearTies = {0x4000'0040'0000'0001, 0x4000'00bf'ffff'ffff, -0x4000'0040'0000'0001, -0x7fff'ff7f'ffff'ffff};

  for (const DType from : kComputedTypes) {
    for (const DType to : kComputedTypes) {
      if (to == from) continue;
      CAPTURE(toString(from), toString(to));
      Body body;
      const Tensor values = (isFloat(from) ? f64(edges) : i64(nearTies)).castTo(from);
      body.setOutputs({castTo(body.input(values), to)});
      body.check();
      Body notable;
      notable.setOutputs({castTo(notable.input(notableValues(from)), to)});
      notable.check();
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
  for (const SDVariable& refused :
       {half + half, count / count, castTo(wide, DType::f16), sum(count), prod(x), reshape(x, {2, 1}), x}) {
    CAPTURE(refused.name());
    CHECK_FALSE(canFuse(refused));
  }
  CHECK(canFuse(sum(x)));

  Body halves;
  halves.setOutputs({-halves.input(tensorOf(DType::f16, {2}, {1, 2}))});
  CHECK_FAILS(halves.loop(), "cannot be part of a fused loop");
}
