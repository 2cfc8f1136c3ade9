#pragma once

#include <functional>

#include "runtime/training/process_group.h"

namespace dodiff {

/// Gradient accumulation and data parallelism: computes the loss and the gradients of a batch from its *parts*, the
/// micro-batches of this rank and of the others. The results are those of the whole batch at once, even where averaging
/// the parts' gradients would be wrong, as for a mean over the labels that are not ignored.
///
/// The loss is a function of totals over the examples (`lossFromTotals`). By the chain rule, each gradient is a total
/// too, given the loss's derivatives by those totals. So everything is a sum over the parts. The sums are made in
/// *rounds*, each of which visits all parts, ends in an all-reduce, and needs only earlier rounds. For a mean, one
/// round counts the labels, and the next runs the network.
class SplitBatch {
 public:
  /// Takes a part's inputs, and its weight: a share of the examples, or else their number if only the loss is wanted.
  using Visitor = std::function<void(std::span<const Tensor> inputs, double weight)>;
  /// Visits each of this rank's parts. It is called for each round.
  using Parts = std::function<void(const Visitor&)>;

  /// The graph's outputs are the loss, and then values to average over the parts. `variables` are all that training
  /// changes, with the trained ones first. `results` receive the gradients of the trained ones, and then the averages.
  SplitBatch(Graph graph, std::span<const StateSlot> variables, std::span<const StepResult> results,
             const CompileOptions& options);

  /// Fills the results, and returns the loss. Absent if no rank has a part.
  std::optional<double> run(const Parts& parts, ProcessGroup& group);

 private:
  struct Sum;
  struct SparseSum;
  struct Sums;
  struct Round {
    Procedure procedure;
    std::vector<StateSlot> slots;
    std::vector<std::shared_ptr<SparseGradient>> sparse;
    /// If false, each part would add the same value times its weight, so one run with the total weight does for all.
    bool needsParts;
  };

  Sums sumsFor(Graph& graph, std::span<const StateSlot> variables, std::span<const StepResult> results) const;
  Round compile(const Graph& graph, const Sums& sums, std::span<const StateSlot> changing,
                const CompileOptions& options) const;
  /// Returns the weight of all ranks' parts.
  double sumOverParts(Round& round, const Parts& parts, ProcessGroup& group);
  void add(Round& round, std::span<const Tensor> inputs, double weight, double earlierWeight);

  StateSlot loss_ = scalarSlot(DType::f64);
  StateSlot weight_ = scalarSlot(DType::f64);
  /// The weight of the parts so far. It is 0 for the first part of a round, which overwrites the sums and does not add
  /// to them.
  StateSlot earlierWeight_ = scalarSlot(DType::f64);
  std::vector<Round> rounds_;
};

}  // namespace dodiff
