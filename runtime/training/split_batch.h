#pragma once

#include <functional>

#include "runtime/training/team.h"

namespace dodiff {

/// Computes the loss of a batch, and its gradients, from parts of it: those that one rank accumulates, and those of
/// the other ranks. The results are the ones of the whole batch at once.
///
/// The loss is a function of totals over the examples (`lossFromTotals`). By the chain rule, each gradient is a total
/// too, given the loss's derivatives by those totals. So all is a sum over the parts, and the sums are made in rounds,
/// each of which needs only the earlier ones. For a mean, one round counts the labels, and the next runs the network.
class SplitBatch {
 public:
  /// Takes a part's inputs, and its weight: a share of the examples, or else their number if only the loss is wanted.
  using Visitor = std::function<void(std::span<const Tensor> inputs, double weight)>;
  /// Visits each of this rank's parts. It is called for each round.
  using Parts = std::function<void(const Visitor&)>;

  /// The graph's outputs are the loss, and then values to average over the parts. `variables` are those that training
  /// changes. `results` are to hold the gradients of the first of them, and then those averages.
  SplitBatch(Graph graph, std::span<const Cell> variables, std::span<const Cell> results,
             const CompileOptions& options);

  /// Fills the results, and returns the loss. Absent if no rank has a part.
  std::optional<double> run(const Parts& parts, Team& team);

 private:
  struct Sum;
  struct Round {
    Procedure procedure;
    std::vector<Cell> cells;
    /// If false, each part would add the same times its weight, so one run without inputs serves for all.
    bool needsParts;
  };

  std::vector<Sum> sumsFor(Graph& graph, std::span<const Cell> variables, std::span<const Cell> results) const;
  Round compile(const Graph& graph, std::span<const Sum> sums, std::span<const Cell> changing,
                const CompileOptions& options) const;
  /// Returns the weight of all ranks' parts.
  double sumOverParts(Round& round, const Parts& parts, Team& team);
  void add(Round& round, std::span<const Tensor> inputs, double weight, double earlierWeight);

  Cell loss_ = numberCell(DType::f64);
  Cell weight_ = numberCell(DType::f64);
  /// 0 for the first part of a round, which replaces the sums.
  Cell earlierWeight_ = numberCell(DType::f64);
  std::vector<Round> rounds_;
};

}  // namespace dodiff
