#include "runtime/training/split_batch.h"

#include <algorithm>
#include <map>
#include <ranges>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>

#include "graph/copy.h"
#include "graph/gradient_flow.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "runtime/training/batch_totals.h"
#include "runtime/training/gradients.h"

namespace dodiff {

struct SplitBatch::Sum {
  StateSlot slot;
  /// What one part adds.
  ValueId term;
  /// Whether the term is the part's weight times something, rather than a sum over its examples.
  bool isWeighted = false;
};

/// The gradient of an embedding table. No other sum reads it.
struct SplitBatch::SparseSum {
  std::shared_ptr<SparseGradient> total;
  /// What one part adds, as in `GradientValues`.
  ValueIds terms;
};

struct SplitBatch::Sums {
  ValueIds terms() const {
    ValueIds all = mapped(dense, [](const Sum& sum) { return sum.term; });
    for (const SparseSum& sum : sparse) all = joined(std::move(all), sum.terms);
    return all;
  }

  std::vector<Sum> dense;
  std::vector<SparseSum> sparse;
};

namespace {

/// The variables that these values read, in the graph's order.
std::vector<StateSlot> slotsBehind(const Graph& graph, std::span<const ValueId> values) {
  const ValueIds read = reachedInputs(graph, values, [&](ValueId id) { return graph.producer(id).is(kVariable); });
  return mapped(read, [&](ValueId id) { return graph.value(id).variable; });
}

ValueIds leavesFor(const Graph& graph, std::span<const StateSlot> slots) {
  std::map<StateSlot, ValueId> all;
  for (const ValueId leaf : leaves(graph, kVariable)) all[graph.value(leaf).variable] = leaf;
  return mapped(slots, [&](const StateSlot& slot) { return all.at(slot); });
}

/// Schedules each sum as late as possible, so that all the sums that run the network fall into one round.
class RoundAssignment {
 public:
  RoundAssignment(const Graph& graph, std::map<StateSlot, ValueId> terms) : graph_(graph), terms_(std::move(terms)) {}

  /// Asks for these sums by the end of that round.
  void require(std::span<const StateSlot> sums, int round) {
    ValueIds moved;
    for (const StateSlot& sum : sums) {
      if (!terms_.contains(sum) || roundOf(sum) <= round) continue;
      rounds_[sum] = round;
      moved.push_back(terms_.at(sum));
    }
    if (!moved.empty()) require(slotsBehind(graph_, moved), round - 1);
  }

  /// Whether all that the sum reads is already made before that round.
  bool isReadyBy(const StateSlot& sum, int round) const {
    return std::ranges::all_of(slotsBehind(graph_, {&terms_.at(sum), 1}),
                               [&](const StateSlot& slot) { return !terms_.contains(slot) || roundOf(slot) < round; });
  }

  int roundOf(const StateSlot& sum) const { return rounds_.contains(sum) ? rounds_.at(sum) : kNever; }

  static constexpr int kNever = INT32_MAX;

 private:
  const Graph& graph_;
  std::map<StateSlot, ValueId> terms_;
  std::map<StateSlot, int> rounds_;
};

}  // namespace

SplitBatch::SplitBatch(Graph graph, std::span<const StateSlot> variables, std::span<const StepResult> results,
                       const CompileOptions& options) {
  const Sums sums = sumsFor(graph, variables, results);
  std::vector<StateSlot> changing = joined(std::vector{weight_}, variables);
  std::map<StateSlot, ValueId> terms;
  for (const Sum& sum : sums.dense) {
    changing.push_back(sum.slot);
    terms[sum.slot] = sum.term;
  }

  RoundAssignment assignment(graph, terms);
  assignment.require(mapped(results, std::mem_fn(&StepResult::dense)), 0);
  for (const SparseSum& sum : sums.sparse) assignment.require(slotsBehind(graph, sum.terms), -1);
  assignment.require({&loss_, 1}, assignment.isReadyBy(loss_, 0) ? 0 : 1);
  std::map<int, Sums> byRound;
  for (const Sum& sum : sums.dense) byRound[assignment.roundOf(sum.slot)].dense.push_back(sum);
  for (const SparseSum& sum : sums.sparse) byRound[0].sparse.push_back(sum);
  byRound.erase(RoundAssignment::kNever);
  for (const Sums& round : byRound | std::views::values) rounds_.push_back(compile(graph, round, changing, options));
}

SplitBatch::Sums SplitBatch::sumsFor(Graph& graph, std::span<const StateSlot> variables,
                                     std::span<const StepResult> results) const {
  const ValueIds partLoss = {graph.outputs()[0]};
  const Variables averaged = graph.handles(partOf(graph.outputs(), 1));
  const ValueIds trained = leavesFor(graph, variables.first(results.size() - averaged.size()));
  const ValueSet differentiated = reachedValues(graph, partLoss, activeValues(graph, trained, partLoss));
  const auto [loss, totals] = lossFromTotals(graph, partLoss[0]);

  const SDVariable weight = graph.handle(graph.addVariable(weight_));
  const auto weightFor = [&](const SDVariable& x) { return castTo(weight, x.dataType()); };
  std::vector<Sum> sums = {{loss_, graph.idOf(castTo(graph.handle(loss), DType::f64) * weight), true}};
  for (size_t i = trained.size(); const SDVariable& value : averaged)
    sums.push_back({results[i++].dense, graph.idOf(value * weightFor(value))});

  // The loss's derivative by each total, its cotangent, enters the backward pass at that total's term.
  Variables roots = {graph.handle(loss)};
  Variables seeds = {weightFor(roots[0])};
  ValueIds wrt = trained;
  std::vector<StateSlot> cotangents;
  for (const BatchTotal& total : totals) {
    sums.push_back({total.slot, total.term});
    if (!total.source || !differentiated.contains(*total.source)) continue;
    cotangents.push_back(makeStoredVariable(total.slot->value().clone()));
    roots.push_back(graph.handle(total.term));
    seeds.push_back(graph.handle(graph.addVariable(cotangents.back())));
    wrt.push_back(total.leaf);
  }
  ValueSet tables;
  for (size_t i = 0; i < trained.size(); ++i) {
    if (results[i].sparse) tables.insert(trained[i]);
  }
  const std::vector<GradientValues> gradients = gradientsOf(roots, seeds, wrt, tables);
  std::vector<SparseSum> sparse;
  for (size_t i = 0; i < trained.size(); ++i) {
    if (results[i].sparse) {
      sparse.push_back({results[i].sparse, gradients[i].sparse});
    } else {
      sums.push_back({results[i].dense, gradients[i].dense.value()});
    }
  }
  for (size_t i = trained.size(); const StateSlot& cotangent : cotangents) {
    const ValueId term = gradients[i++].dense.value();
    const std::vector<StateSlot> read = slotsBehind(graph, {&term, 1});
    sums.push_back({cotangent, term, std::ranges::find_first_of(read, cotangents) == read.end()});
  }
  return {sums, sparse};
}

SplitBatch::Round SplitBatch::compile(const Graph& graph, const Sums& sums, std::span<const StateSlot> changing,
                                      const CompileOptions& options) const {
  const ValueIds terms = sums.terms();
  const auto isInput = [&](ValueId id) { return graph.producer(id).is(kPlaceholder); };
  // The first round also finds the weight of all parts.
  const bool needsParts = rounds_.empty() || !sums.sparse.empty() ||
                          !std::ranges::all_of(sums.dense, &Sum::isWeighted) ||
                          !reachedInputs(graph, terms, isInput).empty();

  Assignments assignments(extract(graph, needsParts ? graph.inputs() : ValueIds{}, terms));
  for (const StateSlot& slot : changing) assignments.read(slot);
  const SDVariable adds = assignments.read(earlierWeight_) > 0;
  const Variables results = assignments.results();
  auto next = results.begin();
  for (const Sum& sum : sums.dense) assignments.assign(sum.slot, where(adds, assignments.read(sum.slot), 0) + *next++);
  for (const SparseSum& sum : sums.sparse) {
    const auto first = std::exchange(next, next + std::ssize(sum.terms));
    assignments.passOn(Variables(first, next),
                       [total = sum.total](std::span<const Tensor> pairs) { total->add(pairs); });
  }
  return {{assignments, options},
          mapped(sums.dense, std::mem_fn(&Sum::slot)),
          mapped(sums.sparse, std::mem_fn(&SparseSum::total)),
          needsParts};
}

std::optional<double> SplitBatch::run(const Parts& parts, ProcessGroup& group) {
  double weight = 0;
  for (Round& round : rounds_) {
    if (round.needsParts) {
      weight = sumOverParts(round, parts, group);
      if (weight == 0) return std::nullopt;
    } else {
      // The other ranks have the same sums and will go on, so this one must not be cancelled here.
      const ScopedValue<const CancelScope*> uncancelled(cancelScope(), nullptr);
      add(round, {}, weight, 0);
    }
  }
  return scalarIn(*loss_) / weight;
}

double SplitBatch::sumOverParts(Round& round, const Parts& parts, ProcessGroup& group) {
  double total = 0;
  for (const auto& gradient : round.sparse) gradient->clear();
  const auto sumOwnParts = [&] {
    parts([&](std::span<const Tensor> inputs, double weight) {
      add(round, inputs, weight, total);
      total += weight;
    });
    if (total > 0) return;
    for (const StateSlot& slot : round.slots) std::ranges::fill(slot->beginWrite(), std::byte{0});
  };
  group.collectively(sumOwnParts, {&total, 1});
  group.allReduce(round.slots);
  for (const auto& gradient : round.sparse) group.allReduce(*gradient);
  return total;
}

void SplitBatch::add(Round& round, std::span<const Tensor> inputs, double weight, double earlierWeight) {
  setScalar(*weight_, weight);
  setScalar(*earlierWeight_, earlierWeight);
  round.procedure.run(inputs, nullptr);
}

}  // namespace dodiff
