#include "runtime/lower/reference.h"

#include "graph/evaluate.h"
#include "graph/structure.h"
#include "graph/support/fail.h"

namespace dodiff {
namespace {

Tensor borrowed(const Array& array, std::byte* address) {
  const size_t bytes = static_cast<size_t>(elementCount(array.sizes())) * byteSize(array.dtype);
  return Tensor::borrowMutableBytes(array.dtype, array.sizes(), {address, bytes});
}

}  // namespace

Kernel referenceKernel(const LowerContext& c, const Arrays& inputs, const Arrays& outputs) {
  const Node* node = &c.node();
  if (!node->regions.empty()) {
    const auto sized = std::make_shared<const Node>(bound(*node, c.builder().binding()));
    c.builder().keepAlive(sized);
    node = sized.get();
  }
  const auto launch = [=, facts = c.operandFacts()](std::span<std::byte* const> operands, std::byte*) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Array& array : inputs) tensors.push_back(borrowed(array, operands[tensors.size()]));
    for (const Array& array : outputs) tensors.push_back(borrowed(array, operands[tensors.size()]));
    const std::span all(tensors);
    evaluateInto({*node, facts->data()}, all.first(inputs.size()), all.last(outputs.size()));
  };
  return {.implementation = "reference", .launch = launch, .signature = [=] { return structureOf(*node); }};
}

Arrays lowerReference(const LowerContext& c) {
  if (!c.node().op->eval) fail("it has no kernel for these operands");
  Arrays inputs;
  Arrays outputs;
  for (const Array& operand : c.operands()) inputs.push_back(c.builder().rowMajor(operand));
  for (size_t i = 0; i < c.node().outputs.size(); ++i) outputs.push_back(c.allocateResult(i));
  c.builder().emit(referenceKernel(c, inputs, outputs), inputs, outputs);
  return outputs;
}

}  // namespace dodiff
