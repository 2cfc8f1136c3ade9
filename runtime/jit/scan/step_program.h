#pragma once

// The program for one step of a scan. Unlike that of a fused loop, it handles each vector once, and its lanes may hold
// unrelated scalars, between which `Opcode::permute` and `Opcode::blend` move.

#include <memory>
#include <optional>
#include <vector>

#include "runtime/jit/backend.h"

namespace dodiff::jit {

/// The scalar in each lane of a vector. Their number is a power of two, and they repeat to fill the vector. So no lane
/// holds garbage, which could be slow, and one scalar is already broadcast.
using Lanes = std::vector<Index>;

struct StepProgram {
  /// Where an operand of the program lies.
  struct Place {
    size_t cursor;
    int64_t byteOffset;
    /// The number of adjacent elements: a power of two, and 1 unless they fill their lanes. A load repeats them.
    int count;
  };

  /// Its instructions are `perBlock`, to run before the first step, or `perElement`.
  Program program;
  /// The first operands are whole vectors that pass from step to step. All their loads precede their stores.
  std::vector<Lanes> carried;
  /// For each of the other operands.
  std::vector<Place> places;
  /// The cursor, if any, at which each step writes a bool that says whether there is another.
  std::optional<size_t> condition;
};

/// What an ordinary instruction takes, among others that do not wait for it.
inline constexpr double kIssueCycles = 0.4;

/// About how many cycles a step takes: those to issue its instructions, or those of its longest dependency chain from
/// the carried vectors.
double cyclesOf(const StepProgram& step);
/// The cycles to issue a program's `perElement` instructions once.
double issueCyclesOf(const Program& program);

size_t vectorBytesOf(Backend backend);

class CompiledSteps {
 public:
  virtual ~CompiledSteps() = default;

  virtual size_t scratchBytes() const = 0;
  /// Runs at least one step, on the vectors at `carried`. Each step moves the cursors on by their row strides. Returns
  /// how many steps were left when the condition ended them.
  virtual int64_t run(Cursor* cursors, int64_t steps, std::byte* carried, std::byte* scratch) const = 0;
};

/// `backend` is not the interpreter.
std::unique_ptr<const CompiledSteps> compileSteps(const StepProgram& step, Backend backend);
/// What that calls.
std::unique_ptr<const CompiledSteps> compileStepsToX86(const StepProgram& step, Backend backend);

}  // namespace dodiff::jit
