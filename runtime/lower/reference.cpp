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
  const Graph* graph = &c.graph();
  const Node* node = &c.node();
  const auto launch = [=, runner = c.builder().regionRunner()](std::span<std::byte* const> operands, std::byte*) {
    std::vector<Tensor> tensors;
    for (const Array& array : inputs) tensors.push_back(borrowed(array, operands[tensors.size()]));
    for (const Array& array : outputs) tensors.push_back(borrowed(array, operands[tensors.size()]));
    const std::span all(tensors);
    withContext([&] { return graph->describe(*node); },
                [&] { evaluateInto(*graph, *node, all.first(inputs.size()), all.last(outputs.size()), runner); });
  };
  return {.implementation = "reference", .instantiate = stateless(launch), .signature = [=] {
            return structureOf(*graph, *node);
          }};
}

Arrays lowerReference(const LowerContext& c) {
  if (!c.node().op->eval) fail("it has no kernel for these operands");
  Arrays inputs;
  Arrays outputs;
  for (const Array& operand : c.operands()) inputs.push_back(c.builder().rowMajor(operand));
  for (size_t i = 0; i < c.node().outputs.size(); ++i) outputs.push_back(c.builder().allocate(c.resultType(i)));
  c.builder().emit(referenceKernel(c, inputs, outputs), inputs, outputs);
  return outputs;
}

}  // namespace dodiff
