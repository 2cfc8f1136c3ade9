#include "graph/tensor/guards.h"

#include <algorithm>
#include <ranges>

#include <dodiff/error.h>

#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {
namespace {

thread_local Guards* innermostGuards = nullptr;

/// Whether the action throws an error of its own, which a cancellation is not.
bool throwsError(const auto& action) try {
  action();
  return false;
} catch (const Cancelled&) {
  throw;
} catch (const Error&) {
  return true;
}

bool isAlwaysNegative(const Dim& dim) { return dim.isNumber() ? dim.number() < 0 : isNeverNegative(Dim(-1) - dim); }

/// `a - b`, if guards can answer questions about it.
std::optional<Dim> guardedDifference(const Dim& a, const Dim& b) {
  const auto isHuge = [](const Dim& dim) { return dim == INT64_MIN; };
  if (Guards::current() == nullptr || isHuge(a) || isHuge(b)) return std::nullopt;
  Dim difference = a - b;
  return isBindable(difference) ? std::optional(std::move(difference)) : std::nullopt;
}

}  // namespace

std::optional<Binding> SizeProgram::run(Binding binding) const {
  bool passes = false;
  throwsError([&] { passes = std::ranges::all_of(steps_, [&](const auto& step) { return step(binding); }); });
  return passes ? std::optional(std::move(binding)) : std::nullopt;
}

Guards::Guards(Binding hint) : outer_(std::exchange(innermostGuards, this)), hint_(std::move(hint)) {}

Guards::~Guards() { innermostGuards = outer_; }

Guards* Guards::current() { return innermostGuards; }

Dim Guards::symbol(size_t index) {
  return Polynomial::toDim({Polynomial::Atom::Kind::symbol, "$" + std::to_string(index), index});
}

bool Guards::guard(const Dim& dim, bool (*test)(int64_t), char testName) {
  const bool answer = test(hint_(dim));
  if (asked_.insert(testName + dim.toString()).second) {
    program_.steps_.emplace_back([=](const Binding& binding) { return test(binding(dim)) == answer; });
  }
  return answer;
}

bool Guards::isZero(const Dim& dim) {
  const Dim simple = simplified(dim);
  if (simple.isNumber()) return simple == 0;
  if (isAlwaysNegative(simple) || isNeverNegative(simple - 1)) return false;
  if (!guard(simple, [](int64_t number) { return number == 0; }, '=')) return false;
  solve(simple);
  return true;
}

bool Guards::isNonNegative(const Dim& dim) {
  const Dim simple = simplified(dim);
  if (isNeverNegative(simple)) return true;
  return !isAlwaysNegative(simple) && guard(simple, [](int64_t number) { return number >= 0; }, '>');
}

/// Solves for the latest symbol that it can. A solution that is plainly not negative is better, since it saves guards.
void Guards::solve(const Dim& zero) {
  std::map<size_t, int> mentions;
  forEachSymbol(zero, [&](size_t index) { ++mentions[index]; });
  const Polynomial& sum = *Polynomial::in(zero);
  std::optional<std::pair<size_t, Dim>> best;
  for (const auto& [index, count] : mentions) {
    const Dim unknown = symbol(index);
    const auto term = sum.terms.find(Polynomial::in(unknown)->terms.begin()->first);
    if (count > 1 || term == sum.terms.end()) continue;
    const Dim rest = (unknown * term->second) - zero;
    const Dim solution = term->second > 0 ? rest / term->second : (rest * -1) / (Dim(term->second) * -1);
    const bool isExact = solution * term->second == rest && (solution.isNumber() || std::abs(term->second) == 1);
    if (isExact && (!best || isNeverNegative(solution) || !isNeverNegative(best->second))) best = {index, solution};
  }
  if (best) replacements_.insert(*best);
}

Dim Guards::simplified(const Dim& dim) const {
  bool changes = false;
  forEachSymbol(dim, [&](size_t index) { changes = changes || replacements_.contains(index); });
  if (!changes) return dim;
  const auto replaced = [&](const Polynomial::Atom& atom) {
    if (atom.kind == Polynomial::Atom::Kind::quotient) return simplified(atom.dividend) / simplified(atom.divisor);
    const bool isReplaced = atom.kind == Polynomial::Atom::Kind::symbol && replacements_.contains(atom.serial);
    return isReplaced ? simplified(replacements_.at(atom.serial)) : Polynomial::toDim(atom);
  };
  Dim total = 0;
  for (const auto& [product, coefficient] : Polynomial::in(dim)->terms) {
    Dim term = coefficient;
    for (const Polynomial::Atom& atom : product) term = term * replaced(atom);
    total = total + term;
  }
  // An expression that grows too long becomes an unknown.
  return isBindable(total) ? total : dim;
}

size_t Guards::compute(const std::string& key, const Computation& computation) {
  if (const auto known = slots_.find(key); known != slots_.end()) return known->second;
  const auto step = [computation](Binding& binding) {
    std::ranges::move(computation(binding), std::back_inserter(binding.tensors));
    return true;
  };
  const size_t slot = hint_.tensors.size();
  try {
    step(hint_);
  } catch (const Error&) {
    program_.steps_.emplace_back([=](const Binding& binding) { return throwsError([&] { computation(binding); }); });
    throw;
  }
  program_.steps_.emplace_back(step);
  return slots_[key] = slot;
}

/// An element below 0 is `-1 - symbol`.
std::vector<Dim> Guards::elementsOf(size_t slot) {
  const auto [known, isNew] = elements_.try_emplace(slot);
  if (isNew) {
    const auto isNegative = mapped(toVector<int64_t>(hint_.tensors[slot]), [](int64_t number) { return number < 0; });
    for (size_t index = hint_.symbols.size(); const bool negative : isNegative) {
      known->second.push_back(negative ? Dim(-1) - symbol(index++) : symbol(index++));
    }
    program_.steps_.emplace_back([slot, isNegative](Binding& binding) {
      const Sizes numbers = toVector<int64_t>(binding.tensors[slot]);
      for (const int64_t number : numbers) binding.symbols.push_back(number < 0 ? -1 - number : number);
      return std::ranges::equal(numbers, isNegative, {}, [](int64_t number) { return number < 0; });
    })(hint_);
  }
  return mapped(known->second, [&](const Dim& element) { return simplified(element); });
}

Tensor Guards::fixed(size_t slot) {
  const Tensor& value = hint_.tensors[slot];
  if (asked_.insert("slot " + std::to_string(slot)).second) {
    program_.steps_.emplace_back([=](const Binding& binding) { return identical(binding.tensors[slot], value); });
  }
  return value;
}

std::optional<bool> areEqual(const Dim& a, const Dim& b) {
  if (a == b) return true;
  if (a.isNumber() && b.isNumber()) return false;
  const std::optional<Dim> difference = guardedDifference(a, b);
  return difference ? std::optional(Guards::current()->isZero(*difference)) : std::nullopt;
}

std::optional<bool> isLess(const Dim& a, const Dim& b) {
  if (a.isNumber() && b.isNumber()) return a.number() < b.number();
  const std::optional<Dim> difference = guardedDifference(a, b);
  return difference ? std::optional(!Guards::current()->isNonNegative(*difference)) : std::nullopt;
}

Dim larger(const Dim& a, const Dim& b) {
  // A size that is equal to a number goes with those above it, so that 1 needs no compilation apart from 2.
  if (a.isNumber() && !b.isNumber()) return larger(b, a);
  const std::optional<bool> takesB = isLess(a, b);
  return !takesB ? Dim::unknown() : *takesB ? b : a;
}

Dim smaller(const Dim& a, const Dim& b) {
  // A tie goes to `a`. So a size that is equal to a bound goes with those below it, unless those are only 0.
  const auto winsTies = [](const Dim& dim, const Dim& other) {
    return dim.isNumber() ? !other.isNumber() && dim.number() <= 1 : other.isNumber() && other.number() > 1;
  };
  if (winsTies(b, a)) return smaller(b, a);
  const std::optional<bool> takesB = isLess(b, a);
  return !takesB ? Dim::unknown() : *takesB ? b : a;
}

}  // namespace dodiff
