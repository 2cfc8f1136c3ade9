#include "runtime/training/update/finite_guard.h"

#include <algorithm>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/support/lists.h"
#include "runtime/training/gradients.h"

namespace dodiff {
namespace {

/// It is given the operands, and then the old values.
IntervalAnalysis analysisOf(const Formulas& formulas) {
  const Variables given = joined(mapped(formulas.operands, std::mem_fn(&Formulas::Operand::value)),
                                 mapped(formulas.changes, std::mem_fn(&Formulas::Change::before)));
  const Graph& graph = formulas.assignments.graph();
  return {graph, graph.idsOf(given), graph.idsOf(mapped(formulas.changes, std::mem_fn(&Formulas::Change::after)))};
}

}  // namespace

FiniteGuard::FiniteGuard(const Formulas& formulas)
    : formulas_(formulas), analysis_(analysisOf(formulas)), bounds_(formulas.changes.size()) {}

Variables FiniteGuard::extremes() const {
  Variables extremes;
  for (const Formulas::Change& change : formulas_.changes) {
    const DType dtype = updateType(change.after.dataType());
    const SDVariable before = castTo(change.before, dtype);
    const SDVariable after = castTo(change.after, dtype);
    const SDVariable counted = where(isNaN(before) | (isInf(before) & (after == before)), 0, after);
    extremes.insert(extremes.end(), {min(counted), max(counted)});
  }
  return extremes;
}

std::optional<std::string> FiniteGuard::findFault(DryRun dryRun) {
  const bool isProven = provesFinite();
  versions_.clear();
  if (isProven) return std::nullopt;
  std::ranges::fill(bounds_, Bounds{});
  dryRun(bounds_);
  for (size_t i = 0; i < bounds_.size(); ++i) {
    if (!std::isfinite(bounds_[i].low) || !std::isfinite(bounds_[i].high)) return formulas_.changes[i].name;
  }
  return std::nullopt;
}

void FiniteGuard::noteApplied() {
  for (const Formulas::Change& change : formulas_.changes) versions_.push_back(change.slot->version());
}

bool FiniteGuard::provesFinite() {
  const auto versionOf = [](const Formulas::Change& change) { return change.slot->version(); };
  if (!std::ranges::equal(formulas_.changes, versions_, {}, versionOf)) return false;
  auto given = analysis_.given().begin();
  for (const Formulas::Operand& operand : formulas_.operands) {
    const double bound = scalarIn(*operand.bound);
    *given++ = {operand.isExact ? bound : -bound, bound};
  }
  std::ranges::copy(bounds_, given);
  if (!analysis_.provesFinite()) return false;
  for (size_t i = 0; i < bounds_.size(); ++i) bounds_[i] = analysis_.result(i);
  return true;
}

Bounds hull(Bounds a, Bounds b) {
  return {std::isnan(a.low) || a.low < b.low ? a.low : b.low, std::isnan(a.high) || a.high > b.high ? a.high : b.high};
}

}  // namespace dodiff
