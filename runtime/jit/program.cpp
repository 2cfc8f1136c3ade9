#include "runtime/jit/program.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace dodiff::jit {

float identityOf(ReduceOp reduceOp) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if (reduceOp == ReduceOp::sum) return 0;
  return reduceOp == ReduceOp::max ? -kInfinity : kInfinity;
}

int64_t costOf(const Program& program) {
  return std::ranges::count(program.code, Rate::perElement, &Instruction::rate);
}

std::vector<std::vector<Index>> usersOf(const Program& program) {
  std::vector<std::vector<Index>> users(program.code.size());
  for (Index index = 0; index < std::ssize(program.code); ++index) {
    for (const Index arg : program.code[index].args) {
      if (arg != kNone) users[arg].push_back(index);
    }
  }
  return users;
}

bool loadsBeforeStore(const Program& program, size_t read, size_t written) {
  const auto store = std::ranges::find_if(program.code, [&](const Instruction& instruction) {
    return instruction.opcode == Opcode::store && instruction.immediate == written;
  });
  return std::none_of(store, program.code.end(), [&](const Instruction& instruction) {
    return instruction.opcode == Opcode::load && instruction.immediate == read;
  });
}

template <class Real>
void callWhere(ScalarFunction function, const Real* mask, const Real* a, const Real* b, Real* result, int64_t count) {
  for (int64_t i = 0; i < count; ++i) result[i] = std::signbit(mask[i]) ? static_cast<Real>(function(a[i], b[i])) : 0;
}

template void callWhere(ScalarFunction, const float*, const float*, const float*, float*, int64_t);
template void callWhere(ScalarFunction, const double*, const double*, const double*, double*, int64_t);

}  // namespace dodiff::jit
