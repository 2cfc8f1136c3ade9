#include <algorithm>
#include <atomic>
#include <iterator>
#include <ranges>

#include <dodiff/dim.h>

#include "graph/support/fail.h"
#include "graph/support/special_members.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {
namespace {

using Atom = Polynomial::Atom;
using Product = Polynomial::Product;

// An expression beyond these limits is of no use to inference, and becomes an unknown size.
constexpr size_t kMaxTerms = 8;
constexpr size_t kMaxFactors = 8;
constexpr size_t kMaxQuotientLength = 80;

thread_local size_t overlongSoFar = 0;

Dim overlong() {
  ++overlongSoFar;
  return Dim::unknown();
}

/// Adds a term. Returns false on overflow.
bool accumulate(Polynomial& sum, const Product& product, int64_t coefficient) {
  int64_t& total = sum.terms[product];
  if (__builtin_add_overflow(total, coefficient, &total)) return false;
  if (total == 0) sum.terms.erase(product);
  return true;
}

int64_t floorDivide(int64_t a, int64_t b) {
  if (b == -1) return (Dim(a) * -1).number();
  return (a / b) - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

/// Divides by a single term, if that leaves no remainder other than in the constant term of a division by a number.
std::optional<Dim> divideByTerm(const Polynomial& dividend, const Product& factors, int64_t divisor) {
  Polynomial quotient;
  for (const auto& [product, coefficient] : dividend.terms) {
    const bool mayRound = product.empty() && factors.empty();
    if (divisor < 0 || !std::ranges::includes(product, factors)) return std::nullopt;
    if (coefficient % divisor != 0 && !mayRound) return std::nullopt;
    Product rest;
    std::ranges::set_difference(product, factors, std::back_inserter(rest));
    accumulate(quotient, rest, floorDivide(coefficient, divisor));
  }
  return quotient.toDim();
}

/// Long division by a sum of terms. Absent if it leaves a remainder.
std::optional<Dim> divideBySum(Dim dividend, const Dim& divisor) {
  const auto leadingTerm = [](const Dim& dim) {
    const auto degreeFirst = [](const auto& term) { return std::pair(term.first.size(), term.first); };
    return std::pair<Product, int64_t>(*std::ranges::max_element(Polynomial::in(dim)->terms, {}, degreeFirst));
  };
  const auto [factors, coefficient] = leadingTerm(divisor);
  Dim quotient = 0;
  for (size_t terms = 0; terms < kMaxTerms && !dividend.isNumber(); ++terms) {
    const auto [product, multiple] = leadingTerm(dividend);
    if (product.empty() || multiple == INT64_MIN || multiple % coefficient != 0) return std::nullopt;
    if (!std::ranges::includes(product, factors)) return std::nullopt;
    Product rest;
    std::ranges::set_difference(product, factors, std::back_inserter(rest));
    const Dim term = Polynomial{{{rest, multiple / coefficient}}}.toDim();
    quotient = quotient + term;
    dividend = dividend - (term * divisor);
  }
  return dividend == 0 ? std::optional(quotient) : std::nullopt;
}

/// `(n / b + c) / d` as `(n + b * c) / (b * d)`, so that the sizes behind many strides stay short.
std::optional<Dim> divideOnce(const Dim& dividend, const Dim& divisor) {
  const auto isStride = [](const Dim& dim) { return dim.isNumber() && dim.number() > 0 && dim.number() <= INT32_MAX; };
  for (const auto& [product, coefficient] : Polynomial::of(dividend).terms) {
    if (coefficient != 1 || product.size() != 1 || product[0].kind != Atom::Kind::quotient) continue;
    const Atom& inner = product[0];
    const Dim offset = dividend - Polynomial::toDim(inner);
    if (!offset.isNumber() || offset.number() < INT32_MIN || offset.number() > INT32_MAX) continue;
    if (isStride(inner.divisor) && isStride(divisor))
      return (inner.dividend + (offset * inner.divisor)) / (inner.divisor * divisor);
  }
  return std::nullopt;
}

std::string parenthesized(const Dim& dim) {
  return dim.isNumber() || dim.name() ? dim.toString() : "(" + dim.toString() + ")";
}

}  // namespace

Polynomial Polynomial::of(const Dim& dim) {
  if (dim.expression_) return *dim.expression_;
  Polynomial constant;
  accumulate(constant, {}, dim.number_);
  return constant;
}

Dim Polynomial::toDim(const Atom& atom) {
  Polynomial single;
  single.terms[{atom}] = 1;
  return single.toDim();
}

Dim Polynomial::toDim() const {
  if (terms.empty()) return 0;
  if (terms.size() == 1 && terms.begin()->first.empty()) return terms.begin()->second;
  const auto tooLong = [](const auto& term) { return term.first.size() > kMaxFactors; };
  if (terms.size() > kMaxTerms || std::ranges::any_of(terms, tooLong)) return overlong();
  Dim dim;
  dim.expression_ = std::make_shared<const Polynomial>(*this);
  return dim;
}

bool isNeverNegative(const Dim& dim) {
  const auto isSize = [](const Atom& atom) {
    return atom.kind != Atom::Kind::unknown && isNeverNegative(atom.dividend) && isNeverNegative(atom.divisor);
  };
  return std::ranges::all_of(Polynomial::of(dim).terms, [&](const auto& term) {
    return term.second > 0 && std::ranges::all_of(term.first, isSize);
  });
}

DODIFF_DEFINE_SPECIAL_MEMBERS(Dim, noexcept);

Dim::Dim(const std::string& name) {
  if (name.empty()) fail("the name of a size cannot be empty");
  *this = Polynomial::toDim({Atom::Kind::name, name});
}

size_t overlongCount() { return overlongSoFar; }

bool hasUnknown(const Dim& dim) {
  return std::ranges::any_of(Polynomial::of(dim).terms, [](const auto& term) {
    return std::ranges::count(term.first, Atom::Kind::unknown, &Atom::kind) > 0;
  });
}

bool isBindable(const Dim& dim) {
  const auto isKnown = [](const Atom& atom) {
    if (atom.kind == Atom::Kind::quotient) return isBindable(atom.dividend) && isBindable(atom.divisor);
    return atom.kind == Atom::Kind::symbol;
  };
  return dim.isNumber() || std::ranges::all_of(Polynomial::in(dim)->terms, [&](const auto& term) {
           return std::ranges::all_of(term.first, isKnown);
         });
}

void forEachSymbol(const Dim& dim, absl::FunctionRef<void(size_t)> action) {
  if (dim.isNumber()) return;
  for (const auto& [product, coefficient] : Polynomial::in(dim)->terms) {
    for (const Atom& atom : product) {
      if (atom.kind == Atom::Kind::symbol) action(atom.serial);
      forEachSymbol(atom.dividend, action);
      forEachSymbol(atom.divisor, action);
    }
  }
}

Dim Dim::unknown() {
  static std::atomic<uint64_t> count = 0;
  return Polynomial::toDim({Atom::Kind::unknown, "?", ++count});
}

int64_t Dim::number() const {
  if (expression_) fail("the size {} is not known until the graph is run", toString());
  return number_;
}

std::optional<std::string> Dim::name() const {
  if (!expression_ || expression_->terms.size() != 1) return std::nullopt;
  const auto& [product, coefficient] = *expression_->terms.begin();
  if (coefficient != 1 || product.size() != 1 || product[0].kind != Atom::Kind::name) return std::nullopt;
  return product[0].text;
}

std::string Dim::toString() const {
  if (!expression_) return std::to_string(number_);
  if (hasUnknown(*this)) return "?";
  std::string text;
  for (const auto& [product, coefficient] : std::views::reverse(expression_->terms)) {
    if (coefficient > 0 && !text.empty()) text += '+';
    if (product.empty()) return text + std::to_string(coefficient);
    if (coefficient != 1) text += coefficient == -1 ? "-" : fmt::format("{}*", coefficient);
    for (const Atom& atom : product) {
      const bool isFactor = atom.kind == Atom::Kind::quotient && (coefficient != 1 || product.size() > 1);
      text += isFactor ? "(" + atom.text + ")*" : atom.text + "*";
    }
    text.pop_back();
  }
  return text;
}

bool operator==(const Dim& a, const Dim& b) {
  if (a.expression_ == b.expression_) return a.number_ == b.number_;
  return a.expression_ && b.expression_ && a.expression_->terms == b.expression_->terms;
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.isNumber() && b.isNumber()) {
    int64_t sum = 0;
    if (__builtin_add_overflow(a.number_, b.number_, &sum)) fail("the size {} + {} overflows", a.number_, b.number_);
    return sum;
  }
  Polynomial sum = Polynomial::of(a);
  for (const auto& [product, coefficient] : Polynomial::of(b).terms) {
    if (!accumulate(sum, product, coefficient)) return Dim::unknown();
  }
  return sum.toDim();
}

Dim operator-(const Dim& a, const Dim& b) { return a + (b * -1); }

Dim operator*(const Dim& a, const Dim& b) {
  int64_t coefficient = 0;
  if (a.isNumber() && b.isNumber()) {
    if (__builtin_mul_overflow(a.number_, b.number_, &coefficient)) {
      fail("the size {} * {} overflows", a.number_, b.number_);
    }
    return coefficient;
  }
  Polynomial result;
  for (const auto& [left, x] : Polynomial::of(a).terms) {
    for (const auto& [right, y] : Polynomial::of(b).terms) {
      Product product;
      std::ranges::merge(left, right, std::back_inserter(product));
      if (__builtin_mul_overflow(x, y, &coefficient) || !accumulate(result, product, coefficient))
        return Dim::unknown();
    }
  }
  return result.toDim();
}

Dim operator/(const Dim& a, const Dim& b) {
  if (b == 0) fail("cannot divide the size {} by 0", a.toString());
  if (a.isNumber() && b.isNumber()) return floorDivide(a.number_, b.number_);
  if (a == b) return 1;
  if (const Polynomial divisor = Polynomial::of(b); divisor.terms.size() == 1) {
    const auto& [factors, coefficient] = *divisor.terms.begin();
    if (std::optional<Dim> exact = divideByTerm(Polynomial::of(a), factors, coefficient)) return *exact;
  } else if (std::optional<Dim> exact = divideBySum(a, b)) {
    return *exact;
  }
  if (std::optional<Dim> joined = divideOnce(a, b)) return *joined;
  const std::string text = parenthesized(a) + "/" + parenthesized(b);
  if (hasUnknown(a) || hasUnknown(b)) return Dim::unknown();
  if (text.size() > kMaxQuotientLength) return overlong();
  return Polynomial::toDim({.kind = Atom::Kind::quotient, .text = text, .dividend = a, .divisor = b});
}

}  // namespace dodiff
