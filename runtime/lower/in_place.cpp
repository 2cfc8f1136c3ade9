#include "runtime/lower/in_place.h"

#include <array>

#include "runtime/lower/reference.h"
#include "runtime/schedule/copy.h"

namespace dodiff {

Arrays lowerInPlace(const LowerContext& c) {
  FragmentBuilder& builder = c.builder();
  const Array result = c.allocateResult();
  Arrays inputs = {result};
  for (size_t i = 1; i < c.inputCount(); ++i) inputs.push_back(builder.rowMajor(c.operand(i)));
  Kernel kernel = referenceKernel(c, inputs, {result});
  inputs[0] = c.operand();

  const Kernel copy = copyKernel(c.dtype(), {{c.operand().layout, result.layout}}, builder.threads());
  const auto launch = [start = copy.launch, update = kernel.launch](std::span<std::byte* const> operands,
                                                                    std::byte* scratch) {
    if (operands.front() != operands.back()) start(std::array{operands.front(), operands.back()}, scratch);
    std::vector<std::byte*> onResult(operands.begin(), operands.end());
    onResult.front() = operands.back();
    update(onResult, scratch);
  };
  kernel.implementation = "in place";
  kernel.launch = launch;
  if (c.operand().layout.isRowMajor()) kernel.mayOverwrite = [](size_t, size_t input) { return input == 0; };
  builder.emit(std::move(kernel), inputs, {result});
  return {result};
}

}  // namespace dodiff
