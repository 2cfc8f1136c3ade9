#include "runtime/training/update/guarded_procedure.h"

#include <algorithm>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "runtime/training/objective.h"

namespace dodiff {
namespace {

using Changes = std::span<const GuardedProcedure::Change>;

/// It is given the operands, and then the old values.
IntervalAnalysis analysisOf(Assignments& formulas, Variables given, Changes changes) {
  Variables results;
  for (const auto& [slot, value] : changes) {
    given.push_back(formulas.read(slot));
    results.push_back(value);
  }
  const Graph& graph = formulas.graph();
  return {graph, graph.idsOf(given), graph.idsOf(results)};
}

Assignments with(Assignments assignments, Changes changes) {
  for (const auto& [slot, value] : changes) assignments.assign(slot, value);
  return assignments;
}

}  // namespace

GuardedProcedure::GuardedProcedure(Assignments formulas, const Variables& operands, std::vector<Change> changes,
                                   const CompileOptions& options)
    : formulas_(std::move(formulas)),
      changes_(std::move(changes)),
      options_(options),
      analysis_(analysisOf(formulas_, operands, changes_)),
      procedure_(with(formulas_, changes_), options),
      bounds_(changes_.size()) {}

std::optional<size_t> GuardedProcedure::run(std::span<const Bounds> operands, Profile* profile) {
  const bool isProven = provesFinite(operands);
  versions_.clear();
  if (const std::optional<size_t> fault = isProven ? std::nullopt : dryRun()) return fault;
  procedure_.run({}, profile);
  for (const Change& change : changes_) versions_.push_back(change.slot->version());
  return std::nullopt;
}

bool GuardedProcedure::provesFinite(std::span<const Bounds> operands) {
  if (!std::ranges::equal(changes_, versions_, {}, [](const Change& change) { return change.slot->version(); }))
    return false;
  std::ranges::copy(bounds_, std::ranges::copy(operands, analysis_.given().begin()).out);
  if (!analysis_.provesFinite()) return false;
  for (size_t i = 0; i < bounds_.size(); ++i) bounds_[i] = analysis_.result(i);
  return true;
}

std::optional<size_t> GuardedProcedure::dryRun() {
  if (!dryRun_) compileDryRun();
  dryRun_->run({}, nullptr);
  for (size_t i = 0; i < bounds_.size(); ++i) {
    // The extremes of no elements are infinite.
    bounds_[i] = {std::min(scalarIn(*extremes_[i].first), 0.0), std::max(scalarIn(*extremes_[i].second), 0.0)};
    if (!std::isfinite(bounds_[i].low) || !std::isfinite(bounds_[i].high)) return i;
  }
  return std::nullopt;
}

void GuardedProcedure::compileDryRun() {
  Assignments assignments = formulas_;
  extremes_.clear();
  for (const auto& [slot, value] : changes_) {
    const DType dtype = updateType(value.dataType());
    const SDVariable before = castTo(assignments.read(slot), dtype);
    const SDVariable after = castTo(value, dtype);
    const SDVariable counted = where(isNaN(before) | (isInf(before) & (after == before)), 0, after);
    const auto& [least, greatest] = extremes_.emplace_back(scalarSlot(dtype), scalarSlot(dtype));
    assignments.assign(least, min(counted));
    assignments.assign(greatest, max(counted));
  }
  dryRun_.emplace(assignments, options_);
}

}  // namespace dodiff
