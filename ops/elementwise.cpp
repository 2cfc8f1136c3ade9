#include "ops/elementwise.h"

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

void forEachBroadcastRow(const EvalContext& c, const std::function<void(const Row&)>& action) {
  const Sizes& sizes = c.output().shape();
  std::vector<Layout> layouts;
  for (const Tensor& input : c.inputs()) layouts.push_back(Layout::rowMajor(input.shape()).broadcastTo(sizes));
  layouts.push_back(Layout::rowMajor(sizes));
  forEachRow(std::move(layouts), action);
}

SDVariable applyBinary(const OpDef& op, const Operand& a, const Operand& b) {
  return applyOp(op, withContext([&] { return op.name; }, [&] { return toVariables({a, b}); }));
}

}  // namespace dodiff
