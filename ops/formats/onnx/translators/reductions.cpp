#include <numeric>

#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"

namespace dodiff::onnx_ops {
namespace {

using Reduction = SDVariable (*)(const SDVariable&, const Axes&, KeepDims);

/// For a list whose length is not known yet.
SDVariable allAxesIfEmpty(const SDVariable& axes, const SDVariable& x) {
  Sizes every(x.getShape().size());
  std::iota(every.begin(), every.end(), 0);
  const SDVariable count = castTo(shape(axes) == 0, DType::i64) * x.rank();
  return concat({axes, stridedSlice(constantBeside(x, toTensor(every)), {0}, count, {1})}, 0);
}

Axes reducedAxes(const ForeignNode& n) {
  const SDVariable axes = n.inputOrAttribute(1, "axes");
  if (n.flag("noop_with_empty_axes")) return axes ? Axes(axes) : Axes(Sizes{});
  if (!axes) return Axes::all();
  if (!typeOf(axes).isConcrete()) return allAxesIfEmpty(axes, n[0]);
  return elementCount(typeOf(axes).sizes()) == 0 ? Axes::all() : Axes(axes);
}

SDVariable reduced(const ForeignNode& n, const SDVariable& x, Reduction op) {
  return op(x, reducedAxes(n), n.flag("keepdims", true) ? KeepDims::yes : KeepDims::no);
}

Translator exact(Reduction op) {
  return [op](const ForeignNode& n) { return reduced(n, n[0], op); };
}

/// For integers, the result is computed in f64 and truncated.
Translator real(Reduction op) {
  return [op](const ForeignNode& n) {
    const DType dtype = n[0].dataType();
    return castTo(reduced(n, isFloat(dtype) ? n[0] : castTo(n[0], DType::f64), op), dtype);
  };
}

SDVariable logSum(const SDVariable& x, const Axes& axes, KeepDims keep) { return log(sum(x, axes, keep)); }

}  // namespace

void addReductions(Translators& table) {
  table.add("ReduceSum", "sum", exact(sum));
  table.add("ReduceProd", "prod", exact(prod));
  table.add("ReduceMean", "mean", exact(mean));
  table.add("ReduceMax", "max", exact(max));
  table.add("ReduceMin", "min", exact(min));
  table.add("ReduceL1", "sum", exact(norm1));
  table.add("ReduceSumSquare", "sum", exact(squaredNorm));
  table.add("ReduceL2", "norm2", real(norm2));
  table.add("ReduceLogSum", "sum", real(logSum));
  table.add("ReduceLogSumExp", "log_sum_exp", real(logSumExp));
}

}  // namespace dodiff::onnx_ops
