#include "runtime/training/update/dense_update.h"

namespace dodiff {
namespace {

Assignments assignmentsOf(const Formulas& formulas) {
  Assignments assignments = formulas.assignments;
  for (const Formulas::Change& change : formulas.changes) assignments.assign(change.slot, change.after);
  return assignments;
}

}  // namespace

DenseUpdate::DenseUpdate(Formulas formulas, const CompileOptions& options)
    : formulas_(std::move(formulas)),
      options_(options),
      guard_(formulas_),
      procedure_(assignmentsOf(formulas_), options) {}

std::optional<std::string> DenseUpdate::findFault() {
  return guard_.findFault([&](std::span<Bounds> bounds) {
    if (!dryRun_) compileDryRun();
    dryRun_->run({}, nullptr);
    for (size_t i = 0; i < bounds.size(); ++i)
      bounds[i] = hull(bounds[i], {scalarIn(*extremes_[2 * i]), scalarIn(*extremes_[(2 * i) + 1])});
  });
}

void DenseUpdate::apply(Profile* profile) {
  procedure_.run({}, profile);
  guard_.noteApplied();
}

void DenseUpdate::compileDryRun() {
  Assignments assignments = formulas_.assignments;
  extremes_.clear();
  for (const SDVariable& extreme : guard_.extremes())
    assignments.assign(extremes_.emplace_back(scalarSlot(extreme.dataType())), extreme);
  dryRun_.emplace(assignments, options_);
}

}  // namespace dodiff
