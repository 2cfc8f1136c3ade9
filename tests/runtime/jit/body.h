#pragma once

#include <vector>

#include "runtime/jit/loop.h"
#include "tests/support/matchers.h"

namespace dodiff::test {

/// Those that this machine can run.
std::vector<jit::Backend> loopBackends();

/// Caps the backend of all that is compiled while it lives.
class ScopedBackendLimit {
 public:
  explicit ScopedBackendLimit(jit::Backend limit) : saved_(jit::setBackendLimit(limit)) {}
  ScopedBackendLimit(const ScopedBackendLimit&) = delete;
  ScopedBackendLimit& operator=(const ScopedBackendLimit&) = delete;
  ~ScopedBackendLimit() { jit::setBackendLimit(saved_); }

 private:
  jit::Backend saved_;
};

/// The body of a loop, with values for its inputs.
class Body {
 public:
  enum class Outputs : uint8_t { apart, overInputs };

  SDVariable input(const Tensor& value) { return input(value, Layout::rowMajor(value.shape())); }
  /// The loop finds the value laid out like this.
  SDVariable input(const Tensor& value, Layout layout);
  /// Small integers, whose sums are exact in any order.
  SDVariable integers(const Layout& layout);
  SDVariable integers(const Sizes& sizes) { return integers(Layout::rowMajor(sizes)); }
  void setOutputs(const Variables& outputs) { graph_.setOutputs(graph_.idsOf(outputs)); }

  const Graph& graph() const { return graph_; }
  jit::Loop loop(const jit::LoopOptions& options = {}) const {
    jit::CodeCache cache;
    return {graph_, layouts_, {{}, cache, options}};
  }
  /// Fails the test, or crashes, if the loop writes outside its buffers or reads past their ends.
  std::vector<Tensor> run(const jit::Loop& loop, Outputs outputs = Outputs::apart) const;
  /// Checks each backend against `evaluate`, on one thread and on several, and with outputs written over inputs.
  void check(Tolerance tolerance = {}) const;

 private:
  Graph graph_;
  std::vector<Tensor> values_;
  std::vector<Layout> layouts_;
};

}  // namespace dodiff::test
