#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// How a value depends on the batch, which tells what becomes of it when the batch is cut into parts (micro-batches).
struct Dependence {
  enum class Kind : uint8_t {
    none,        ///< It is the same for each part.
    wholeBatch,  ///< It follows from sums over the batch, which the parts can add up.
    perPart,     ///< It combines the examples in another way, so each part has a value of its own.
    perExample,  ///< Each part has its slice of it.
  };

  Kind kind = Kind::none;
  /// The axis of the examples, if there is one and the graph tells which.
  std::optional<size_t> axis;
  /// For `perPart`: the parts' values add up to the batch's, but their size is not known in advance.
  bool addsUp = false;
};

/// A forward data-flow analysis that follows the batch axis through a graph, from axis 0 of its placeholders.
class BatchDependence {
 public:
  explicit BatchDependence(const Graph& graph);

  const Dependence& of(ValueId value) const { return dependences_[value]; }
  /// Whether the placeholders demand this many examples.
  bool isFixedBatchSize(double size) const;

 private:
  void followAll();
  void markSumsWithinExample();
  Dependence follow(const Node& node, ValueId result) const;
  Dependence ofSizes(const Node& node) const;
  Dependence ofBroadcast(const Type& result) const;
  Dependence locateBatchAxis(const Node& node, const Type& result) const;
  std::optional<size_t> movedAxis(const Node& node, ValueId operand, const Type& result) const;
  bool combinesExamples(const Node& node) const;

  /// Whether the size is a multiple of a symbolic batch size, and so has to be that of the examples' axis.
  bool growsWithBatch(const Dim& size) const;
  bool mayHoldExamples(const Dim& size) const;

  const Graph& graph_;
  /// The sizes of the placeholders' first axes.
  std::vector<Dim> batchSizes_;
  std::vector<Dependence> dependences_;
  /// For each value, whether it only looks like a sum over the batch.
  std::vector<bool> isWithinExample_;
};

}  // namespace dodiff
