#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>

#include "runtime/exec/graph_executor.h"

namespace dodiff {

/// A mutable tensor that lasts from one training step to the next: a weight, an updater's state, a scalar that the host
/// sets, or a result.
using StateSlot = std::shared_ptr<StoredVariable>;

/// A slot for one f32 or f64, which starts at 0.
StateSlot scalarSlot(DType dtype);
void setScalar(StoredVariable& slot, double number);
double scalarIn(StoredVariable& slot);

/// A graph that assigns to some of its variables. All its reads see the values from before the run.
/// Copies share the graph, but not their further assignments.
class Assignments {
 public:
  explicit Assignments(Graph graph = {});

  const Graph& graph() const { return *graph_; }
  /// The graph's outputs as it was given, to build on.
  Variables results() const { return graph_->handles(graph_->outputs()); }

  /// The value of a slot that changes between runs. It becomes an input, so plans do not treat it as a weight to fold
  /// or pack in their prelude.
  SDVariable read(const StateSlot& slot);
  /// The value has the slot's type.
  void assign(const StateSlot& slot, const SDVariable& value);

  using Receiver = std::function<void(std::span<const Tensor>)>;
  /// For results whose sizes follow the feeds, and so fit no slot: after each run, the receiver is lent these values.
  void passOn(const Variables& values, Receiver receiver);

 private:
  friend class Procedure;
  struct Delivery {
    ValueIds values;
    Receiver receiver;
  };

  std::shared_ptr<Graph> graph_;
  std::map<StateSlot, ValueId> leaves_;
  /// In the order of their first use.
  std::vector<StateSlot> changing_;
  std::map<StateSlot, size_t> positions_;
  /// By position in `changing_`.
  std::map<size_t, ValueId> newValues_;
  std::vector<Delivery> deliveries_;
};

/// Assignments, compiled. The slots are inputs and outputs of one executor, and buffer donation has the new values
/// written over the old.
class Procedure {
 public:
  Procedure(const Assignments& assignments, const CompileOptions& options);

  /// `feeds` fit the placeholders of the graph.
  void run(std::span<const Tensor> feeds, Profile* profile);

 private:
  struct Binding {
    StateSlot slot;
    /// Its index among the executor's inputs if it is read, and among the outputs if it is written.
    std::optional<size_t> input;
    std::optional<size_t> output;
    /// The memory that its views in `inputs_` and `outputs_` point to.
    const std::byte* memory = nullptr;
  };

  void refreshViews();

  std::vector<Binding> bindings_;
  std::vector<Assignments::Delivery> deliveries_;
  std::unique_ptr<GraphExecutor> executor_;
  /// The feeds, and then a view of each slot that is read. The views are kept, since making one allocates.
  std::vector<Tensor> inputs_;
  /// The values of the deliveries, and then a view of each slot that is written.
  std::vector<Tensor> outputs_;
};

}  // namespace dodiff
