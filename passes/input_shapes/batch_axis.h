#pragma once

// Where the examples lie in the values of a graph whose batch size is a number, and so looks like any other size.

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// The axis holds [outer, examples, inner], in row-major order. With heads merged into the batch, `inner` is their
/// number; with the steps of a sequence before it, `outer` is theirs.
struct BatchAxis {
  bool operator==(const BatchAxis&) const = default;

  int64_t axis = 0;
  Dim outer = 1;
};

/// The axes of a node's operands that one axis of its results runs along: each position is made of the same position
/// of those, and of no other.
struct Lanes {
  /// For each operand. Absent if it has no such axis.
  std::vector<std::optional<int64_t>> axes;
  /// Whether an operand of size 1 serves all positions.
  bool broadcasts = false;
};

/// Nothing if the op works along that axis, or is not known not to.
std::optional<Lanes> lanesOf(const Graph& graph, const Node& node, int64_t axis);

/// Whether the node is a reshape, an expand_dims or a squeeze.
bool isReshaping(const Node& node);

/// Where the examples lie after a reshape. Nothing if no one axis holds them. With one example any place would do, so
/// this takes the one that code for a batch most likely had.
std::optional<BatchAxis> reshapedBatchAxis(const Shape& from, const BatchAxis& place, const Shape& to,
                                           int64_t examples);

/// For a gather along the batch axis whose known indices have a row for each example, which picks the same within that
/// example: the first row, as i64. Nothing for any other node.
std::optional<Tensor> indicesWithinExample(const Graph& graph, const Node& node, const BatchAxis& place,
                                           int64_t examples);

/// Finds the values that an exporter has repeated for each example, such as the first states of an LSTM.
class Repetitions {
 public:
  Repetitions(const Graph& graph, int64_t examples) : graph_(graph), examples_(examples) {}

  /// For a value that depends on no input: whether it is known to be the same for all examples.
  bool repeats(ValueId value, const BatchAxis& place);

 private:
  bool follows(ValueId value, const BatchAxis& place);

  const Graph& graph_;
  int64_t examples_;
  std::map<std::tuple<ValueId, int64_t, std::string>, bool> known_;
};

}  // namespace dodiff
