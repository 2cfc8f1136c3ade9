#pragma once

#include <span>

#include "graph/graph.h"

namespace dodiff {

/// Copies nodes from one graph into another, and remembers what each value became.
class GraphCopier {
 public:
  GraphCopier(const Graph& source, Graph& target) : source_(&source), target_(&target) {}

  /// Lets `to` stand for `from`, unless something already does.
  void bind(ValueId from, ValueId to) { copies_.emplace(from, to); }
  void bind(std::span<const ValueId> from, std::span<const ValueId> to);
  /// Lets a new placeholder of that type, with the same name, stand for `from`.
  void bindPlaceholder(ValueId from, Type type);
  /// What stands for the value, if anything does yet.
  std::optional<ValueId> find(ValueId value) const;
  /// What stands for these values, which are all bound.
  ValueIds operator()(std::span<const ValueId> values) const;

  /// Copies a node whose operands are bound.
  const Node& copy(const Node& node);
  /// Copies the nodes that lie between what is bound and `roots`, in order, and returns what stands for the roots.
  ValueIds copyUpTo(std::span<const ValueId> roots);

 private:
  const Graph* source_;
  Graph* target_;
  absl::flat_hash_map<ValueId, ValueId> copies_;
};

/// The part of `graph` that computes `outputs`, with a placeholder for each of `inputs`.
/// The outputs reach no other placeholder.
Graph extract(const Graph& graph, std::span<const ValueId> inputs, std::span<const ValueId> outputs);

/// The same, with a placeholder for each placeholder and each value in `fed` that the outputs need.
Graph extractWithFeeds(const Graph& graph, std::span<const ValueId> outputs, std::span<const ValueId> fed = {});

/// Adds the nodes of `region` to `target`, on these arguments, and returns its results.
Variables inlineRegion(Graph& target, const Graph& region, const Variables& arguments);

}  // namespace dodiff
