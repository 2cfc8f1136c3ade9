#pragma once

#include <mutex>

#include "runtime/schedule/linker.h"

namespace dodiff {

/// An optimized graph, ready to be lowered for any binding of its sizes. Thread-safe.
///
/// Nodes that compute the same on the same types, as in the layers of a model, form a *class* and share their
/// fragments. A class keeps those until one of its own symbols changes. So new sizes cost a fragment for each class
/// that they affect, and the linking.
class Lowering {
 public:
  /// What the caller knows about a placeholder that is not a dense array which changes with each run.
  struct Parameter {
    Layout layout;
    /// If so, its buffer is a constant that has no tensor, but the placeholder's index as its position.
    bool isInvariant = false;
  };

  /// A graph with symbols needs the `Guards` that it was optimized under.
  Lowering(Graph graph, const CompileOptions& options);
  ~Lowering();

  const Graph& graph() const { return graph_; }
  const CompileOptions& options() const { return options_; }

  /// The schedule refers to this. Its kernels use up to that many threads.
  Schedule schedule(const Binding& binding, int threads, std::span<const Donation> donations = {},
                    std::span<const Parameter> parameters = {}) const;

 private:
  struct NodeClass;
  class Run;

  struct Entry {
    const Node* node;
    NodeClass* nodeClass;
  };

  Graph graph_;
  CompileOptions options_;
  std::vector<std::unique_ptr<NodeClass>> classes_;
  /// The nodes in order, but for the leaves that fragments hold themselves.
  std::vector<Entry> entries_;
  mutable std::mutex mutex_;
  mutable uint64_t runCount_ = 0;
};

}  // namespace dodiff
