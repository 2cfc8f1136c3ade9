#pragma once

// A backend makes a `Program` runnable: it compiles it to x86-64 machine code, or to bytecode for the interpreter.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "runtime/jit/program.h"

namespace dodiff::jit {

/// From the slowest to the fastest. A machine that runs one also runs those before it.
enum class Backend : uint8_t {
  interpreter,  ///< A portable vectorized interpreter, on Highway.
  avx2,         ///< Machine code from Xbyak, for x86-64 with AVX2 and FMA.
  avx512,       ///< The same with AVX-512.
};

std::string_view toString(Backend backend);
/// For profiles, such as "JIT avx2, 2 threads".
std::string describe(Backend backend, int threads);

/// The fastest backend that this machine can run, within the limit that ONEDNN_MAX_CPU_ISA sets.
Backend bestBackend();
/// For tests: caps `bestBackend` for all that is planned from now on. Returns the old limit.
Backend setBackendLimit(Backend limit);

/// Where one operand's part of a block lies: its first element, and the distance from one row to the next.
struct Cursor {
  std::byte* address;
  /// In bytes.
  int64_t rowStride;
};

/// Runs a program for each element of a 2-D block. The block's size is an argument, so one compilation serves all.
class CompiledProgram {
 public:
  virtual ~CompiledProgram() = default;

  virtual size_t scratchBytes() const = 0;
  /// The block is not empty. `cursors` has an entry for each operand of the program, whose address may be overwritten.
  virtual void run(Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) const = 0;
};

/// Looks in a process-wide cache first, so equal programs share their code.
std::shared_ptr<const CompiledProgram> compile(const Program& program, Backend backend);

// The backends' entry points, which `compile` calls.
std::shared_ptr<const CompiledProgram> compileToBytecode(const Program& program);
std::shared_ptr<const CompiledProgram> compileToX86(const Program& program, Backend backend);

}  // namespace dodiff::jit
