#include <algorithm>
#include <numeric>
#include <ranges>

#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/support/family.h"
#include "ops/support/half_precision.h"
#include "ops/support/merge_axes.h"

namespace dodiff {
namespace {

/// A name for each axis: its letter, or for the axes of an ellipsis -1, -2 and so on from the last.
using Labels = std::vector<int64_t>;

struct Term {
  SDVariable value;
  Labels labels;
};

bool has(const Labels& labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

Labels among(Labels labels, const Labels& kept) {
  std::erase_if(labels, [&](int64_t label) { return !has(kept, label); });
  return labels;
}

Labels without(Labels labels, const Labels& dropped) {
  std::erase_if(labels, [&](int64_t label) { return has(dropped, label); });
  return labels;
}

Sizes axesIn(const Labels& all, const Labels& labels) {
  Sizes axes;
  for (const int64_t label : labels) axes.push_back(std::ranges::find(all, label) - all.begin());
  return axes;
}

SDVariable permuted(const SDVariable& x, const Sizes& axes) {
  return std::ranges::is_sorted(axes) ? x : permute(x, axes);
}

/// The value with its axes in that order, and with an axis of size 1 for each label that it lacks.
SDVariable arranged(const Term& term, const Labels& order) {
  const SDVariable own = permuted(term.value, axesIn(term.labels, among(order, term.labels)));
  const Labels missing = without(order, term.labels);
  return missing.empty() ? own : expandDims(own, axesIn(order, missing));
}

/// Replaces the axes that have this label by their diagonal, as the last axis.
Term withDiagonal(const Term& term, int64_t label) {
  Sizes axes = axisRange(0, std::ssize(term.labels));
  std::ranges::stable_partition(axes, [&](int64_t axis) { return term.labels[axis] != label; });
  SDVariable x = permuted(term.value, axes);
  const Labels labels = joined(without(term.labels, {label}), Labels{label});
  while (x.rank() > std::ssize(labels)) {
    const SDVariable side = sizesOf(x, -1);
    if (!unify(x.getShape().back(), x.getShape()[x.rank() - 2])) {
      fail("the axes of {} that are named {} differ in size", typeOf(term.value), static_cast<char>(label));
    }
    const SDVariable flat = reshape(x, concat({sizesOf(x, 0, -2), side * side}, 0));
    x = reshape(stridedSlice(flat, {0}, {INT64_MAX}, side + 1, {-1}), sizesOf(x, 0, -1));
  }
  return {x, labels};
}

/// Takes diagonals, and sums over the axes that are not needed.
Term reduced(Term term, const Labels& needed) {
  for (const int64_t label : Labels(term.labels)) {
    if (std::ranges::count(term.labels, label) > 1) term = withDiagonal(term, label);
  }
  const Labels summed = without(term.labels, needed);
  if (summed.empty()) return term;
  return {sum(term.value, axesIn(term.labels, summed)), among(term.labels, needed)};
}

/// Multiplies two terms, and sums over the axes that they share and that are not needed.
Term contracted(const Term& a, const Term& b, const Labels& needed) {
  const Labels shared = among(a.labels, b.labels);
  const Labels batch = among(shared, needed);
  const Labels inner = without(shared, needed);
  const Labels rows = without(a.labels, shared);
  const Labels columns = without(b.labels, shared);
  const Labels labels = joined(batch, rows, columns);
  if (inner.empty()) return {arranged(a, labels) * arranged(b, labels), labels};

  const int64_t batchRank = std::ssize(batch);
  const int64_t innerRank = std::ssize(inner);
  const auto matrices = [&](const SDVariable& x, const SDVariable& other) {
    // The broadcast also checks each inner size, which their product would not do.
    const SDVariable matched = broadcastTo(x, sizesOf(other, -innerRank));
    const int64_t innerBegin = x.rank() - innerRank;
    return mergeAxes(mergeAxes(matched, innerBegin, x.rank()), batchRank, innerBegin);
  };
  const SDVariable left = arranged(a, joined(batch, rows, inner));
  const SDVariable right = arranged(b, joined(batch, columns, inner));
  const SDVariable product = mmul(matrices(left, right), matrixTranspose(matrices(right, left)));
  const Variables sizes = {sizesOf(product, 0, batchRank), sizesOf(left, batchRank, -innerRank),
                           sizesOf(right, batchRank, -innerRank)};
  return {reshape(product, concat(sizes, 0)), labels};
}

/// The labels of the terms from `first` on.
Labels labelsFrom(const std::vector<Term>& terms, size_t first) {
  Labels labels;
  for (const Term& term : terms | std::views::drop(first)) labels = joined(std::move(labels), term.labels);
  return labels;
}

SDVariable sumOfProducts(const std::vector<Term>& terms, const Labels& result) {
  Term total = reduced(terms[0], joined(result, labelsFrom(terms, 1)));
  for (size_t i = 1; i < terms.size(); ++i) {
    const Labels needed = joined(result, labelsFrom(terms, i + 1));
    total = contracted(total, reduced(terms[i], joined(needed, total.labels)), needed);
  }
  return arranged(total, result);
}

constexpr std::string_view kEllipsis = "...";
constexpr std::string_view kArrow = "->";

Labels letters(std::string_view text) {
  for (const char c : text) {
    if ((c < 'a' || c > 'z') && (c < 'A' || c > 'Z')) fail("it has {:?} where a letter belongs", c);
  }
  return {text.begin(), text.end()};
}

Labels parseLabels(std::string_view text, int64_t ellipsisRank) {
  const size_t dots = text.find(kEllipsis);
  if (dots == std::string_view::npos) return letters(text);
  Labels ellipsis(std::max<int64_t>(ellipsisRank, 0));
  std::iota(ellipsis.begin(), ellipsis.end(), -ellipsisRank);
  return joined(letters(text.substr(0, dots)), ellipsis, letters(text.substr(dots + kEllipsis.size())));
}

std::vector<Term> parseTerms(std::string_view text, const Variables& operands) {
  const size_t count = std::ranges::count(text, ',') + 1;
  if (count != operands.size()) fail("it is for {} operands, but got {}", count, operands.size());
  std::vector<Term> terms;
  for (const SDVariable& x : operands) {
    const std::string_view own = text.substr(0, text.find(','));
    text.remove_prefix(std::min(own.size() + 1, text.size()));
    terms.push_back({x, parseLabels(own, x.rank() - std::ssize(own) + std::ssize(kEllipsis))});
    if (std::ssize(terms.back().labels) != x.rank()) fail("{:?} does not name the axes of {}", own, typeOf(x));
  }
  return terms;
}

/// The ellipsis, then the letters that occur once, in their order.
Labels implicitResult(const Labels& all) {
  Labels result = all;
  std::erase_if(result, [&](int64_t label) { return label >= 0 && std::ranges::count(all, label) > 1; });
  std::ranges::sort(result);
  result.erase(std::ranges::unique(result).begin(), result.end());
  return result;
}

Labels explicitResult(std::string_view text, const Labels& all) {
  const Labels result = parseLabels(text, all.empty() ? 0 : -std::ranges::min(all));
  for (const int64_t label : result) {
    if (!has(all, label)) fail("no operand has the result's axis {}", static_cast<char>(label));
    if (std::ranges::count(result, label) > 1) fail("the result has the axis {} twice", static_cast<char>(label));
  }
  return result;
}

SDVariable evaluateEquation(std::string_view equation, const Variables& operands) {
  const size_t arrow = equation.find(kArrow);
  const std::vector<Term> terms = parseTerms(equation.substr(0, arrow), operands);
  const Labels all = labelsFrom(terms, 0);
  if (arrow == std::string_view::npos) return sumOfProducts(terms, implicitResult(all));
  return sumOfProducts(terms, explicitResult(equation.substr(arrow + kArrow.size()), all));
}

SDVariable contractAxes(const SDVariable& a, const SDVariable& b, const Sizes& axesOfA, const Sizes& axesOfB) {
  if (axesOfA.size() != axesOfB.size()) fail("the axes {} and {} do not pair up", toString(axesOfA), toString(axesOfB));
  Labels left(a.getShape().size());
  Labels right(b.getShape().size());
  axisMask(axesOfA, left.size());
  axisMask(axesOfB, right.size());
  std::iota(left.begin(), left.end(), 0);
  std::iota(right.begin(), right.end(), a.rank());
  for (size_t i = 0; i < axesOfA.size(); ++i) {
    right[normalizeAxis(axesOfB[i], right.size())] = left[normalizeAxis(axesOfA[i], left.size())];
  }
  return contracted({a, left}, {b, right}, {}).value;
}

}  // namespace

SDVariable einsum(std::string_view equation, const std::vector<SDVariable>& operands) {
  std::string compact(equation);
  std::erase(compact, ' ');
  const Formula formula = [&](const Variables& factors) { return Variables{evaluateEquation(compact, factors)}; };
  return withContext([&] { return fmt::format("einsum {:?}", equation); },
                     [&] { return allRoundedOnce(operands, formula)[0]; });
}

SDVariable tensorMmul(const SDVariable& a, const SDVariable& b, const Sizes& axesOfA, const Sizes& axesOfB) {
  return withContext([] { return "tensorMmul"; }, [&] { return contractAxes(a, b, axesOfA, axesOfB); });
}

}  // namespace dodiff
