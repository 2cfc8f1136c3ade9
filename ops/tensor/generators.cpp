#include <algorithm>
#include <cmath>
#include <numeric>

#include <dodiff/generators.h>
#include <dodiff/slicing.h>

#include "graph/graph.h"
#include "graph/tensor/polynomial.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"

namespace dodiff {
namespace {

void checkScalars(const InferContext& c) {
  for (size_t i = 0; i < c.inputCount(); ++i) {
    if (c.type(i).shape && c.rank(i) != 0) fail("operand {} must be a scalar, but is {}", i, c.type(i));
  }
}

const OpDef kIota{
    .name = "iota",
    .traits = {.zeroGradient = true, .guardsSizes = true},
    .operands = {Role::shape},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::integer);
          return DTypes{DType::i64};
        },
    .inferShapes =
        [](const InferContext& c) {
          checkScalars(c);
          return Shapes{c.type().shape ? c.dims(0) : unknownShape(1)};
        },
    .eval =
        [](const EvalContext& c) {
          const std::span<int64_t> out = c.output().mutableValues<int64_t>();
          std::iota(out.begin(), out.end(), int64_t{0});
        },
};

template <class T>
int64_t rangeLength(T start, T limit, T step) {
  if (step == 0) fail("the step of a range cannot be 0");
  const auto length = [&] {
    if constexpr (std::is_floating_point_v<T>) {
      // In a wider type, the rounding of 0.3f and 0.1f would make for a fourth step.
      return std::ceil((limit - start) / step);
    } else {
      return (__int128{limit} - start + step - (step > 0 ? 1 : -1)) / step;
    }
  }();
  const bool isCountable =
      std::isfinite(step) && std::isfinite(static_cast<double>(length)) && length < (int64_t{1} << 62);
  if (!isCountable) fail("the steps of {} from {} to {} cannot be counted", step, start, limit);
  return length > 0 ? static_cast<int64_t>(length) : 0;
}

std::vector<Dim> symbolicRangeLength(const InferContext& c) {
  if (c.dtype() != DType::i64 && c.dtype() != DType::i32) return {Dim::unknown()};
  const Dim distance = c.dims(1)[0] - c.dims(0)[0];
  const Dim step = c.dims(2)[0];
  if (!step.isNumber() || step.number() <= 0) return {Dim::unknown()};
  return {((isNeverNegative(distance) ? distance : larger(distance, 0)) + step - 1) / step};
}

/// The number of elements of a range. It is an op of its own, so that ranges of one length share a plan.
const OpDef kRangeLength{
    .name = "range_length",
    .traits = {.zeroGradient = true, .guardsSizes = true},
    .operands = {Role::data, Role::data, Role::data},
    .inferTypes =
        [](const InferContext& c) {
          checkOperands(c, Kinds::numeric);
          return DTypes{DType::i64};
        },
    .inferShapes =
        [](const InferContext& c) {
          checkScalars(c);
          return Shapes{Shape{}};
        },
    .inferElements = symbolicRangeLength,
    .eval =
        [](const EvalContext& c) {
          dispatch<Kinds::numeric>(c.input().dataType(), [&]<class T>() {
            c.output().mutableValues<int64_t>()[0] =
                rangeLength(c.input(0).values<T>()[0], c.input(1).values<T>()[0], c.input(2).values<T>()[0]);
          });
        },
};

SDVariable firstVariable(std::initializer_list<Operand> operands) {
  for (const Operand& operand : operands) {
    if (const auto* variable = std::get_if<SDVariable>(&operand.content())) return *variable;
  }
  fail("at least one operand must be an SDVariable, not a number");
}

}  // namespace

SDVariable integerBeside(const SDVariable& x, const Operand& integer) {
  const SDVariable given = toVariable(integer, x, DType::i64);
  if (!isInteger(given.dataType())) fail("{:?} must be one integer, but is {}", given.name(), typeOf(given));
  return castTo(given.hasRank() && given.rank() == 0 ? given : reshape(given, Sizes{}), DType::i64);
}

SDVariable iota(const SDVariable& count) { return applyOp(kIota, {count}); }
SDVariable diagonalNumbers(const SDVariable& rows, const SDVariable& columns) {
  return iota(columns) - expandDims(iota(rows), {1});
}

SDVariable diagonalNumbers(const SDVariable& x) {
  if (x.hasRank() && x.rank() < 2) fail("a triangle needs matrices, but {:?} is {}", x.name(), typeOf(x));
  return diagonalNumbers(sizeAt(x, -2), sizeAt(x, -1));
}

SDVariable sizeBeside(const SDVariable& x, const Dim& size) {
  if (size.isNumber()) return constantBeside(x, Tensor::scalar(size.number()));
  Graph& graph = Graph::of(x);
  return graph.handle(graph.addKnown({.type = {DType::i64, Shape{}}, .elements = {size}}));
}
SDVariable positionsUpTo(const Dim& count, const SDVariable& x) { return iota(sizeBeside(x, count)); }

SDVariable positionsOf(const SDVariable& x) { return reshape(iota(size(x)), shape(x)); }
SDVariable positionsAlong(const SDVariable& x, int64_t axis) { return linedAlong(iota(sizeAt(x, axis)), x, axis); }

SDVariable linedAlong(const SDVariable& items, const SDVariable& x, int64_t axis) {
  return axis == -1 ? items : reshape(items, concat({shape(items), onesLike(sizesOf(x, axis + 1))}, 0));
}

SDVariable range(const Operand& start, const Operand& limit, const Operand& step) {
  const Variables bounds = toVariables({start, limit, step});
  const SDVariable first = widened(bounds[0]);
  const SDVariable steps = castTo(iota(applyOp(kRangeLength, bounds)), first.dataType());
  return castTo(first + steps * widened(bounds[2]), bounds[0].dataType());
}

SDVariable range(const SDVariable& limit) {
  return castTo(iota(applyOp(kRangeLength, toVariables({0, limit, 1}))), limit.dataType());
}

SDVariable linspace(const Operand& start, const Operand& stop, const Operand& count) {
  const SDVariable any = firstVariable({start, stop, count});
  const DType dtype = isFloat(any.dataType()) ? any.dataType() : DType::f32;
  const Variables ends = {toVariable(start, any, dtype), toVariable(stop, any, dtype)};
  if (std::ranges::any_of(ends, [&](const SDVariable& end) { return end.dataType() != dtype; })) {
    fail("linspace needs floats of one type, but got {} and {}", typeOf(ends[0]), typeOf(ends[1]));
  }
  const SDVariable first = widened(ends[0]);
  const SDVariable last = widened(ends[1]);
  const SDVariable length = integerBeside(any, count);
  const SDVariable part = castTo(iota(length), first.dataType()) / castTo(maximum(length - 1, 1), first.dataType());
  // Each half is measured from its own end, which makes both ends exact.
  return castTo(where(part < 0.5, first + (last - first) * part, last - (last - first) * (1 - part)), dtype);
}

SDVariable fill(const SDVariable& sizes, DType dtype, double value) {
  return broadcastTo(toVariable(value, sizes, dtype), sizes);
}

SDVariable eye(const Operand& rows, const Operand& columns, DType dtype, int64_t diagonal) {
  const SDVariable any = firstVariable({rows, columns});
  return castTo(diagonalNumbers(integerBeside(any, rows), integerBeside(any, columns)) == diagonal, dtype);
}

SDVariable oneHot(const SDVariable& indices, const Operand& depth, int64_t axis, DType dtype) {
  if (!isInteger(indices.dataType())) fail("oneHot needs integers, but {:?} is {}", indices.name(), typeOf(indices));
  const SDVariable spread = expandDims(castTo(indices, DType::i64), {axis});
  return castTo(spread == linedAlong(iota(integerBeside(indices, depth)), spread, axis), dtype);
}

SDVariable linalg::triu(const SDVariable& x, const Operand& diagonal) {
  return where(diagonalNumbers(x) >= integerBeside(x, diagonal), x, 0);
}

SDVariable linalg::tril(const SDVariable& x, const Operand& diagonal) {
  return where(diagonalNumbers(x) <= integerBeside(x, diagonal), x, 0);
}

void registerGenerators(OpRegistry& registry) { registry.add({&kIota, &kRangeLength}); }

}  // namespace dodiff
