#pragma once

#include <map>
#include <memory>
#include <span>

#include "runtime/exec/graph_executor.h"

namespace dodiff {

/// A tensor that lasts from step to step: a weight, the updater's state, a fed number or a result.
using Cell = std::shared_ptr<StoredVariable>;

/// A cell for one f32 or f64, which starts at 0.
Cell numberCell(DType dtype);
void setNumber(StoredVariable& cell, double number);
double numberIn(const StoredVariable& cell);

/// A graph that assigns to some of its variables. All its reads see the values from before the run.
/// Copies share the graph, but not their further assignments.
class Assignments {
 public:
  explicit Assignments(Graph graph = {});

  const Graph& graph() const { return *graph_; }
  /// The graph's outputs as it was given, to build on.
  Variables results() const { return graph_->handles(graph_->outputs()); }

  /// The value of a cell that changes between runs, so that plans neither fold nor pack it.
  SDVariable read(const Cell& cell);
  /// The value has the cell's type.
  void assign(const Cell& cell, const SDVariable& value);

 private:
  friend class Procedure;

  std::shared_ptr<Graph> graph_;
  std::map<Cell, ValueId> leaves_;
  /// In the order of their first use.
  std::vector<Cell> changing_;
  std::map<Cell, size_t> positions_;
  /// By position in `changing_`.
  std::map<size_t, ValueId> newValues_;
};

/// Assignments, compiled to one program that writes the new values over the old.
class Procedure {
 public:
  Procedure(const Assignments& assignments, const CompileOptions& options);

  /// `feeds` fit the placeholders of the graph.
  void run(std::span<const Tensor> feeds, Profile* profile);

 private:
  struct Operand {
    Cell cell;
    /// Its positions in the program, if that reads and writes it.
    std::optional<size_t> input;
    std::optional<size_t> output;
    /// Where its views point.
    const std::byte* memory = nullptr;
  };

  void refreshViews();

  std::vector<Operand> operands_;
  std::unique_ptr<GraphExecutor> executor_;
  /// The feeds, and then a view of each cell that is read. The views are kept, since making one allocates.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

}  // namespace dodiff
