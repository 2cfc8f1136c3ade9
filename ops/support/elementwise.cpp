#include "ops/support/elementwise.h"

#include "graph/tensor/guards.h"

namespace dodiff {

OpDef elementwiseOp(std::string name, size_t arity, TypeRule types,
                    std::function<Variables(const GradContext&)> gradients) {
  const bool zeroGradient = !gradients;
  return {.name = std::move(name),
          .traits = {.elementwise = true, .zeroGradient = zeroGradient},
          .operands = std::vector(arity, Role::data),
          .inferTypes = std::move(types),
          .inferShapes = broadcastShape,
          .doDiff = std::move(gradients)};
}

OpDef elementwiseOp(std::string name, TypeRule types, UnaryGradient gradient) {
  if (gradient == nullptr) return elementwiseOp(std::move(name), 1, std::move(types), nullptr);
  return elementwiseOp(std::move(name), 1, std::move(types),
                       [gradient](const GradContext& c) { return Variables{gradient(c)}; });
}

TypeRule booleanResult(Kinds kinds) {
  return [kinds](const InferContext& c) {
    checkOperands(c, kinds);
    return DTypes{DType::boolean};
  };
}

void forEachBroadcastRow(const EvalContext& c, absl::FunctionRef<void(const Row&)> action) {
  const Sizes& sizes = c.output().shape();
  std::vector<Layout> layouts;
  for (const Tensor& input : c.inputs()) layouts.push_back(Layout::rowMajor(input.shape()).broadcastTo(sizes));
  layouts.push_back(Layout::rowMajor(sizes));
  forEachRow(std::move(layouts), action);
}

OpDef composite(OpDef op, SDVariable (*formula)(const BuildContext&)) {
  op.decompose = [formula](const BuildContext& c) { return Variables{formula(c)}; };
  return op;
}

OpDef onSizes(OpDef op, std::function<Dim(const Dim&, const Dim&)> formula) {
  op.inferElements = [formula = std::move(formula)](const InferContext& c) {
    const std::vector<Dim> a = c.dims(0);
    const std::vector<Dim> b = c.dims(1);
    std::vector<Dim> result(a.size() == 1 ? b.size() : a.size());
    for (size_t i = 0; i < result.size(); ++i) result[i] = formula(a[i % a.size()], b[i % b.size()]);
    return result;
  };
  return op;
}

OpDef onGuardedSizes(OpDef op, std::function<Dim(const Dim&, const Dim&)> formula) {
  op = onSizes(std::move(op), std::move(formula));
  op.inferElements = [rule = op.inferElements](const InferContext& c) {
    return Guards::current() != nullptr ? rule(c) : std::vector<Dim>();
  };
  return op;
}

DType countingType(DType dtype) {
  if (isFloat(dtype)) return isHalf(dtype) ? DType::f32 : dtype;
  return dtype == DType::u64 ? dtype : DType::i64;
}

SDVariable applyBinary(const OpDef& op, const Operand& a, const Operand& b) {
  return applyOp(op, withContext([&] { return op.name; }, [&] { return toVariables({a, b}); }));
}

}  // namespace dodiff
