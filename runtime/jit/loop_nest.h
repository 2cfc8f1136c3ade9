#pragma once

#include <optional>

#include "runtime/jit/loop.h"

namespace dodiff::jit {

/// Several loops that run in turn on one cache-sized strip of their rows after another. What they pass to each other
/// stays in each thread's scratch memory. Its members are those of a `Loop`.
class LoopNest {
 public:
  /// The body has `fused_loop` nodes and reshapes; `outputs` are distinct results of the former. Absent if the elements
  /// do not lie in memory so that the same strips cut all the loops, or if those would leave threads idle.
  static std::optional<LoopNest> of(const Graph& body, std::span<const Layout> inputs, const ValueIds& outputs,
                                    const LoopOptions& options);

  const std::vector<Layout>& outputLayouts() const;
  bool mayOverwrite(size_t output, size_t input) const;
  size_t scratchBytes() const;
  std::string implementation() const;
  void run(std::span<std::byte* const> operands, std::byte* scratch) const;

 private:
  class Impl;
  explicit LoopNest(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace dodiff::jit
