#pragma once

#include <optional>

#include "runtime/jit/loop.h"

namespace dodiff::jit {

/// Fuses loops that cannot be merged element by element because one reads the reduction of another, as in a softmax or
/// a layer norm. Each loop is strip-mined, and the loops over the strips are fused:
///
///   for each cache-sized strip of rows:
///     for each loop: run it on the strip
///
/// What the loops pass to each other stays in the thread's scratch memory. The member functions are those of `Loop`.
class LoopNest {
 public:
  /// The body has `fused_loop` nodes, reshapes, and concats that stack the loops' results as columns. `outputs` are
  /// distinct results of loops and concats, and only reshapes read the latter. Absent if the layouts allow no strips
  /// that suit all the loops, or too few to keep the threads busy.
  static std::optional<LoopNest> of(const Graph& body, std::span<const Layout> inputs, const ValueIds& outputs,
                                    const LoopContext& context);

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
