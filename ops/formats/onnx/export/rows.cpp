#include "ops/formats/onnx/export/rows.h"

#include <dodiff/ordering.h>

#include "ops/support/registry.h"

namespace dodiff::onnx_export {
namespace {

/// The narrowest of `types` that holds all values of `dtype`, or else comes closest.
DType standInFor(DType dtype, TypeSet types) {
  const bool isNarrow = byteSize(dtype) < byteSize(DType::i32);
  if (isFloat(dtype)) return DType::f32;
  if (isNarrow && types.has(DType::i32)) return DType::i32;
  if (types.has(DType::i64)) return DType::i64;
  return isNarrow ? DType::f32 : DType::f64;
}

/// The node's results, computed in `dtype` for the data of type `from`.
Variables computedIn(DType dtype, DType from, N n) {
  Variables operands = n.args();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (n.role(i) == Role::data && operands[i].dataType() == from) operands[i] = castTo(operands[i], dtype);
  }
  Variables results = n.rebuilt(operands);
  for (size_t i = 0; i < results.size(); ++i) results[i] = castTo(results[i], n.result(i).dataType());
  return results;
}

/// All that `decompose` may ask for. The formula of an elementwise op has no need of sizes.
bool canDecompose(N n) {
  for (size_t i = 0; i < n.inputCount() && !n.node().op->traits.elementwise; ++i) {
    if (!typeOf(n[i]).isConcrete() || (n.role(i) == Role::shape && knownValue(n[i]) == nullptr)) return false;
  }
  return true;
}

}  // namespace

Form::Form(const char* op) : Form([op](N n) { return n.emit(op, n.args()); }) {}

void Rows::add(std::string_view op, TypeSet types, Form form) {
  const OpDef* definition = builtinOps().find(op);
  if (definition == nullptr || has(*definition)) fail("{:?} is no op, or has two export rows", op);
  rows_.emplace(definition, std::pair(types, std::move(form)));
}

Variables Rows::translate(N n) const {
  const OpDef& op = *n.node().op;
  if (!has(op)) {
    // Each of our own ops whose decomposition has a form has a row that says so.
    if (!op.decompose || builtinOps().find(op.name) == &op) fail("it has no form in standard ONNX");
    if (!canDecompose(n)) fail("it has no form in standard ONNX, and its decomposition needs fixed sizes");
    return n.decomposed();
  }
  const auto& [types, form] = rows_.at(&op);
  const auto firstData = static_cast<size_t>(std::ranges::find(op.operands, Role::data) - op.operands.begin());
  if (firstData >= std::min(op.operands.size(), n.inputCount())) return form(n);
  const DType dtype = n[firstData].dataType();
  return types.has(dtype) ? form(n) : computedIn(standInFor(dtype, types), dtype, n);
}

const Rows& rows() {
  static const Rows table = [] {
    Rows all;
    for (const auto add : {addCnn, addControlFlow, addElementwise, addImage, addLinalg, addQuantization, addRandom,
                           addReductions, addTensors}) {
      add(all);
    }
    return all;
  }();
  return table;
}

Variables decomposed(N n) { return n.decomposed(); }

Form orInF64(Form usual, Form inF64) {
  return [usual = std::move(usual), inF64 = std::move(inF64)](N n) {
    return n.dtype() == DType::f64 ? inF64(n) : usual(n);
  };
}

SDVariable asList(const SDVariable& list) {
  if (!list) return list;
  return castTo(list.hasRank() && list.rank() == 1 ? list : reshape(list, {-1}), DType::i64);
}

SDVariable productOf(const SDVariable& list) { return prod(list, {0}, KeepDims::yes); }

/// Unlike `nonzero`, this folds once sizes are known.
SDVariable positionsWhere(const SDVariable& flags) {
  const SDVariable ones = castTo(flags, DType::i64);
  return topK(ones, sum(ones)).indices;
}

}  // namespace dodiff::onnx_export
