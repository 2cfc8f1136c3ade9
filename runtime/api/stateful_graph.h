#pragma once

#include <dodiff/session.h>

#include "runtime/exec/graph_executor.h"

namespace dodiff {

/// One output that is carried to one input, both by index.
struct CarriedState {
  bool operator==(const CarriedState&) const = default;

  size_t output;
  size_t input;
};

/// Expands the patterns. Throws unless each matches, and no input or output is carried twice.
std::vector<CarriedState> resolveCarries(const std::vector<Carry>& carried, const std::vector<std::string>& outputs,
                                         const std::vector<std::string>& inputs);

/// A graph as sessions run it. A cache is stored with the axis of its rows first, so that new rows go behind the old
/// ones, whatever room there is. The graph reads and writes it through views.
struct StatefulGraph {
  /// How one state is stored.
  struct Storage {
    /// The axis along which a cache grows.
    std::optional<size_t> rowAxis;
    /// Whether the output is the input itself.
    bool staysTheSame = false;
    /// For a state that one branch computes and the other only reads, as a merged decoder does with the encoder's keys:
    /// the sizes of the empty constant that the other gives in its place.
    std::optional<Sizes> standIn;
    /// Axis i of the stored array is axis `order[i]` of the state. Empty if they are the same.
    std::vector<size_t> order;
  };

  /// Throws if an output can never have the type of its input.
  StatefulGraph(const Graph& graph, std::vector<CarriedState> states, const CompileOptions& options);
  /// For another form of the other's graph, on the same stored states.
  StatefulGraph(const Graph& graph, const StatefulGraph& other);

  std::vector<CarriedState> states;
  std::vector<Storage> storages;
  GraphExecutor executor;
};

}  // namespace dodiff
