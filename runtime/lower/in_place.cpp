#include "runtime/lower/in_place.h"

#include <array>

#include "runtime/lower/reference.h"
#include "runtime/schedule/copy.h"

namespace dodiff {

Arrays emitInPlace(const LowerContext& c, Kernel kernel, const Arrays& inputs) {
  FragmentBuilder& builder = c.builder();
  const Array result = c.allocateResult();
  const Kernel copy = copyKernel(result.dtype, {{inputs[0].layout, result.layout}}, builder.threads());
  const auto launch = [start = copy.launch, update = kernel.launch](std::span<std::byte* const> operands,
                                                                    std::byte* scratch) {
    if (operands.front() != operands.back()) start(std::array{operands.front(), operands.back()}, scratch);
    std::vector<std::byte*> onResult(operands.begin(), operands.end());
    onResult.front() = operands.back();
    update(onResult, scratch);
  };
  kernel.launch = launch;
  if (inputs[0].layout.isRowMajor()) kernel.mayOverwrite = [](size_t, size_t input) { return input == 0; };
  builder.emit(std::move(kernel), inputs, {result});
  return {result};
}

Arrays lowerInPlace(const LowerContext& c) {
  Arrays inputs = {c.operand()};
  for (size_t i = 1; i < c.inputCount(); ++i) inputs.push_back(c.builder().rowMajor(c.operand(i)));
  Kernel kernel = referenceKernel(c, inputs, {c.operand()});
  kernel.implementation = "in place";
  return emitInPlace(c, std::move(kernel), inputs);
}

}  // namespace dodiff
