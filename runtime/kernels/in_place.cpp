#include "runtime/kernels/in_place.h"

#include <array>

#include "runtime/kernels/copy.h"
#include "runtime/kernels/reference.h"

namespace dodiff {

Arrays lowerInPlace(const LowerContext& c) {
  Scheduler& scheduler = c.scheduler();
  const Array result = scheduler.allocate(c.resultType());
  Arrays inputs = {result};
  for (size_t i = 1; i < c.inputCount(); ++i) inputs.push_back(scheduler.rowMajor(c.operand(i)));
  Kernel kernel = referenceKernel(c, inputs, {result});
  inputs[0] = c.operand();

  const Kernel copy = copyKernel(c.dtype(), {{c.operand().layout, result.layout}}, scheduler.threads());
  const auto launch = [start = copy.instantiate(), update = kernel.instantiate()](std::span<std::byte* const> operands,
                                                                                  std::byte* scratch) {
    if (operands.front() != operands.back()) start(std::array{operands.front(), operands.back()}, scratch);
    std::vector<std::byte*> onResult(operands.begin(), operands.end());
    onResult.front() = operands.back();
    update(onResult, scratch);
  };
  kernel.implementation = "in place";
  kernel.instantiate = stateless(launch);
  if (c.operand().layout.isRowMajor()) kernel.mayOverwrite = [](size_t, size_t input) { return input == 0; };
  scheduler.emit(std::move(kernel), inputs, {result});
  return {result};
}

}  // namespace dodiff
