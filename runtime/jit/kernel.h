#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "runtime/jit/loop.h"
#include "runtime/jit/program.h"

namespace dodiff::jit {

/// Where one operand of a block lies.
struct Cursor {
  std::byte* address;
  /// In bytes.
  int64_t rowStride;
};

/// A program that is ready to run on blocks of any size.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual size_t scratchBytes() const = 0;
  /// Runs a block that is not empty. There is a cursor for each operand; their addresses may be changed.
  virtual void run(Cursor* cursors, int64_t rows, int64_t columns, std::byte* scratch) const = 0;
};

/// The backend that runs a program, given the best that may be used. Code is generated only for narrow lanes.
inline Backend backendFor(const Program& program, Backend limit) {
  return program.width == Width::wide ? Backend::tiles : limit;
}

/// For tests: lowers `bestBackend` for all that is planned from now on. Returns the old limit.
Backend setBackendLimit(Backend limit);

/// Equal programs share a kernel.
std::shared_ptr<const Kernel> kernelFor(const Program& program, Backend backend);

// The backends.
std::shared_ptr<const Kernel> tileKernel(const Program& program);
std::shared_ptr<const Kernel> x86Kernel(const Program& program, Backend backend);

}  // namespace dodiff::jit
