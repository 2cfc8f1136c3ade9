#include "runtime/jit/scan/step_program.h"

#include <algorithm>

#include "graph/support/fail.h"

namespace dodiff::jit {
namespace {

/// In cycles, as on recent x86 cores.
struct Timing {
  double latency;
  /// The reciprocal of the throughput.
  double issue;
};

Timing timingOf(Opcode opcode) {
  switch (opcode) {
    case Opcode::div:
    case Opcode::sqrt:
      return {15, 6};
    case Opcode::permute:
      return {5, 1};
    case Opcode::equal:
    case Opcode::notEqual:
    case Opcode::less:
    case Opcode::lessEqual:
    case Opcode::select:
      return {5, 2 * kIssueCycles};
    case Opcode::mul:
    case Opcode::mulAdd:
    case Opcode::negMulAdd:
      return {4, kIssueCycles};
    case Opcode::load:
      return {0, kIssueCycles};
    case Opcode::store:
      return {0, 1};
    default:
      return {2, kIssueCycles};
  }
}

}  // namespace

double issueCyclesOf(const Program& program) {
  double cycles = 0;
  for (const Instruction& instruction : program.code) {
    if (instruction.rate == Rate::perElement) cycles += timingOf(instruction.opcode).issue;
  }
  return cycles;
}

double cyclesOf(const StepProgram& step) {
  constexpr double kNotCarried = -1e9;
  const Program& program = step.program;
  // For each instruction, how long after the carried vectors its result is ready.
  std::vector<double> delays;
  double longest = 0;
  for (const Instruction& instruction : program.code) {
    const bool isAccess = instruction.opcode == Opcode::load || instruction.opcode == Opcode::store;
    const bool isCarried = isAccess && instruction.immediate < step.carried.size();
    double delay = isCarried ? 0 : kNotCarried;
    for (const Index arg : instruction.args) delay = arg == kNone ? delay : std::max(delay, delays[arg]);
    if (isCarried) longest = std::max(longest, delay);
    delays.push_back(delay + timingOf(instruction.opcode).latency);
  }
  // The two never overlap in full.
  const double issue = issueCyclesOf(program);
  return std::max(longest, issue) + (std::min(longest, issue) / 4);
}

size_t vectorBytesOf(Backend backend) { return backend == Backend::avx512 ? 64 : 32; }

std::unique_ptr<const CompiledSteps> compileSteps([[maybe_unused]] const StepProgram& step, Backend backend) {
#ifdef __x86_64__
  if (backend != Backend::interpreter) return compileStepsToX86(step, backend);
#endif
  fail("the {} does not run the steps of a scan", toString(backend));
}

}  // namespace dodiff::jit
