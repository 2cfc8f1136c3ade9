#pragma once

// Bounds on how long a call may take, and, through size_limits.h, on what a file or a graph may demand.

#include <chrono>
#include <stop_token>

#include <dodiff/export.h>
#include <dodiff/size_limits.h>

namespace dodiff {

/// While it lives, the calling thread's work in dodiff throws `Cancelled` once a stop is requested or the time is up.
/// Loading, differentiating and compiling check after each node. A run checks after each kernel and each step of a
/// loop, or every few thousand steps of a generated loop.
/// Scopes nest, and all of them count. They must end in reverse order, on the thread that began them.
class DODIFF_API CancelScope {
 public:
  using Clock = std::chrono::steady_clock;

  explicit CancelScope(std::stop_token token);
  explicit CancelScope(Clock::time_point deadline);
  explicit CancelScope(std::chrono::duration<double> timeout);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

  /// Throws `Cancelled` if this scope or one around it has ended the work.
  void check() const;

 private:
  std::stop_token token_;
  Clock::time_point deadline_ = Clock::time_point::max();
  const CancelScope* outer_;
};

}  // namespace dodiff
