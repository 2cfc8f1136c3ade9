// Connectionist temporal classification, as the forward recursion of Graves et al. (2006) in logarithms.

#include <limits>

#include <dodiff/activations.h>
#include <dodiff/control_flow.h>
#include <dodiff/indexing.h>
#include <dodiff/loss.h>
#include <dodiff/slicing.h>

#include "ops/support/family.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"

namespace dodiff {
namespace {

constexpr double kNever = -std::numeric_limits<double>::infinity();

/// The rows of x, moved `count` places toward their end.
SDVariable delayed(const SDVariable& x, int64_t count, const Operand& filler) {
  const SDVariable padded = nn::pad(x, {count}, {0}, {.value = filler, .axes = {1}});
  return reshape(stridedSlice(padded, {0}, {-count}, {1}, {1}), shape(x));
}

/// As a column.
SDVariable checkedLengths(std::string_view what, const SDVariable& lengths, const SDVariable& padded) {
  expectShape(what, lengths, {padded.hasRank() ? padded.getShape()[0] : Dim::unknown()}, "[batch]");
  const SDVariable counts = reshape(asIndices(what, lengths), joinSizes({sizeAt(padded, 0), 1}));
  return require(counts, (counts >= 0) & (counts <= sizeAt(padded, 1)),
                 fmt::format("{} must be from 0 to the size of axis 1", what));
}

/// What an alignment passes through: each row's labels, with blanks between and around them, and in place of padding.
SDVariable stationsOf(const SDVariable& labels, const SDVariable& lengths, const SDVariable& classes, int64_t blank) {
  const SDVariable isPadding = positionsAlong(labels, 1) >= lengths;
  const SDVariable checked = require(labels, isPadding | ((labels >= 0) & (labels < classes) & (labels != blank)),
                                     "a label must be a class other than the blank");
  const SDVariable pairs =
      nn::pad(expandDims(where(isPadding, blank, checked), {2}), {1}, {0}, {.value = blank, .axes = {2}});
  const SDVariable rows = reshape(pairs, joinSizes({sizeAt(labels, 0), sizeAt(labels, 1) * 2}));
  return nn::pad(rows, {0}, {1}, {.value = blank, .axes = {1}});
}

SDVariable ctc(const SDVariable& labels, const SDVariable& logits, const SDVariable& labelLengths,
               const SDVariable& logitLengths, int64_t blank) {
  if (!isFloat(logits.dataType())) fail("the logits must be floating-point, but are {}", typeOf(logits));
  if (blank < 0) fail("the blank must be a class, but is {}", blank);
  expectShape("the logits", logits, unknownShape(3), "[batch, steps, classes]");
  expectShape("the labels", labels, {logits.hasRank() ? logits.getShape()[0] : Dim::unknown(), Dim::unknown()},
              "[batch, length]");
  const SDVariable lengths = checkedLengths("the labels' lengths", labelLengths, labels);
  const SDVariable stations = stationsOf(asIndices("the labels", labels), lengths, sizeAt(logits, 2), blank);
  const SDVariable maySkip = stations != delayed(stations, 2, blank);

  const SDVariable steps = permute(widened(logits), {1, 0, 2});
  const SDVariable isActive = positionsAlong(steps, 0) < checkedLengths("the logits' lengths", logitLengths, logits);
  const SDVariable emissions = gatherElements(nn::logSoftmax(where(isActive, steps, 0)),
                                              broadcastTo(stations, joinSizes({sizeAt(steps, 0), shape(stations)})), 2);

  const ScanBody advance = [&](const Variables& states, const Variables& items) {
    const SDVariable& paths = states[0];
    const Variables sources = {paths, delayed(paths, 1, kNever), where(maySkip, delayed(paths, 2, kNever), kNever)};
    return ScanResult{{where(items[1], logSumExp(stack(sources), {0}) + items[0], paths)}, {}};
  };
  const SDVariable places = positionsAlong(stations, 1);
  const SDVariable start = broadcastTo(where(places == 0, scalarLike(steps, 0), kNever), shape(stations));
  const SDVariable paths = scan({start}, {emissions, isActive}, advance).states[0];

  // A path ends at the last label or at the blank after it.
  const SDVariable total = logSumExp(where((places == lengths * 2) | (places == lengths * 2 - 1), paths, kNever), {1});
  return castTo(-where(total == kNever, kNever, total), logits.dataType());
}

}  // namespace

SDVariable loss::ctcLoss(const SDVariable& labels, const SDVariable& logits, const SDVariable& labelLengths,
                         const SDVariable& logitLengths, int64_t blank) {
  return withContext([] { return "ctcLoss"; }, [&] { return ctc(labels, logits, labelLengths, logitLengths, blank); });
}

}  // namespace dodiff
