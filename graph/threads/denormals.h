#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace dodiff {

/// A thread's floating-point control register: how it rounds, and whether it keeps denormals.
struct FloatMode {
#ifdef __x86_64__
  static FloatMode current() { return {_mm_getcsr()}; }
  void apply() const { _mm_setcsr(bits); }
  /// Flush-to-zero for results, and denormals-are-zero for operands.
  static constexpr uint32_t kFlushBits = 0x8040;
#else
  static FloatMode current() {
    uint64_t fpcr = 0;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    return {static_cast<uint32_t>(fpcr)};
  }
  void apply() const { asm volatile("msr fpcr, %0" : : "r"(uint64_t{bits})); }
  static constexpr uint32_t kFlushBits = 1U << 24;
#endif

  uint32_t bits;
};

/// While it lives, this thread and the chunks of its `parallelFor` read and write denormals as zeros. Many processors
/// take a hundred times as long to multiply one.
class FlushDenormals {
 public:
  FlushDenormals() { FloatMode{saved_.bits | FloatMode::kFlushBits}.apply(); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { saved_.apply(); }

 private:
  FloatMode saved_ = FloatMode::current();
};

/// Undoes that while it lives, for elementwise code that runs within such a kernel.
class KeepDenormals {
 public:
  KeepDenormals() { FloatMode{saved_.bits & ~FloatMode::kFlushBits}.apply(); }
  KeepDenormals(const KeepDenormals&) = delete;
  KeepDenormals& operator=(const KeepDenormals&) = delete;
  ~KeepDenormals() { saved_.apply(); }

 private:
  FloatMode saved_ = FloatMode::current();
};

}  // namespace dodiff
