#include "ops/math/ordering.h"

#include <algorithm>
#include <array>

#include <dodiff/indexing.h>
#include <dodiff/ordering.h>

#include "graph/threads/parallel.h"
#include "ops/support/positions.h"
#include "ops/support/registry.h"
#include "ops/support/transform_rules.h"

namespace dodiff {
namespace {

DTypes indicesType(const InferContext& c) {
  checkOperands(c, Kinds::any);
  return {DType::i64};
}

Shapes topShape(const InferContext& c) {
  Shape result = c.shape();
  Dim& size = result[normalizeAxis(c.attr<int64_t>("axis"), c.rank())];
  if (c.rank(1) != 0) fail("k must be a scalar, but is {}", c.type(1));
  const Dim k = c.dims(1)[0];
  if (k.isNumber() && (k.number() < 0 || (size.isNumber() && k.number() > size.number()))) {
    fail("cannot take {} of the {} elements along axis {} of {}", k, size, c.attr<int64_t>("axis"), c.type());
  }
  size = k;
  return {result};
}

/// Finds the first `k` elements of one line after another.
template <class T, class Before>
class Selection {
 public:
  Selection(int64_t k, Before before) : k_(k), before_(before) {}

  /// Collects candidates, and now and then drops all but the best k. Most elements then lose to the k-th at once.
  void select(const T* line, int64_t length, int64_t step, int64_t* indices) {
    const size_t capacity = std::min(length, (2 * k_) + 32);
    items_.clear();
    int64_t i = 0;
    for (; items_.size() < capacity; ++i) items_.push_back({line[i * step], i});
    for (T bar = prune(); i < length; ++i) {
      if (!before_(line[i * step], bar)) continue;
      items_.push_back({line[i * step], i});
      if (items_.size() == capacity) bar = prune();
    }
    prune();
    std::sort(items_.begin(), items_.end(), order());
    for (int64_t j = 0; j < k_; ++j) indices[j * step] = items_[j].index;
  }

 private:
  struct Item {
    T value;
    int64_t index;
  };

  auto order() const {
    return [this](const Item& a, const Item& b) {
      return before_(a.value, b.value) || (!before_(b.value, a.value) && a.index < b.index);
    };
  }

  /// Returns the last value that stays.
  T prune() {
    std::nth_element(items_.begin(), items_.begin() + k_ - 1, items_.end(), order());
    items_.resize(k_);
    return items_.back().value;
  }

  int64_t k_;
  Before before_;
  std::vector<Item> items_;
};

template <class T, class Before>
void selectTop(const Tensor& x, int64_t axis, Tensor& indices, Before before) {
  const Lines from(x.shape(), axis);
  const Lines to(indices.shape(), axis);
  const T* in = x.values<T>().data();
  int64_t* out = indices.mutableValues<int64_t>().data();
  parallelForRanges(from.count(), x.size() + (indices.size() * 16), [&](int64_t begin, int64_t end) {
    Selection<T, Before> selection(to.length, before);
    for (int64_t line = begin; line < end; ++line) {
      selection.select(in + from.startOf(line), from.length, from.inner, out + to.startOf(line));
    }
  });
}

void evalTop(const EvalContext& c) {
  const auto axis = c.attr<int64_t>("axis");
  dispatchCompared(c.input(), [&]<class T>(const Tensor& x) {
    if (c.attr<bool>("descending")) {
      selectTop<T>(x, axis, c.output(), [](T a, T b) { return sortsBefore(b, a); });
    } else {
      selectTop<T>(x, axis, c.output(), [](T a, T b) { return sortsBefore(a, b); });
    }
  });
}

/// The indices of `topK`. Its values are a gather, which brings their gradient.
const OpDef kTopIndices{
    .name = "top_indices",
    .traits = {.zeroGradient = true},
    .operands = {Role::data, Role::shape},
    .attributes = {{"axis", int64_t{-1}}, {"descending", true}},
    .inferTypes = indicesType,
    .inferShapes = topShape,
    .batch = batchAlongAxis,
    .eval = evalTop,
};

Shapes extremeShape(const InferContext& c) {
  Shape result = c.shape();
  const size_t axis = normalizeAxis(c.attr<int64_t>("axis"), c.rank());
  if (result[axis] == 0) fail("axis {} of {} has no element to choose", axis, c.type());
  result[axis] = 1;
  if (!c.attr<bool>("keepDims")) result.erase(result.begin() + static_cast<int64_t>(axis));
  return {result};
}

/// The first position of the best value, or of a NaN.
template <class T, class Better>
int64_t findExtreme(const T* line, int64_t length, int64_t step, Better better) {
  int64_t found = 0;
  T best = line[0];
  for (int64_t i = 1; i < length && !isNan(best); ++i) {
    const T value = line[i * step];
    if (better(value, best) || isNan(value)) [[unlikely]] {
      best = value;
      found = i;
    }
  }
  return found;
}

/// The same for neighbouring lines. Short lines change their best too often for a branch, so this has none.
/// It counts in 32 bits, to fill vectors.
template <class T, class Better>
void findExtremes(const T* lines, int64_t length, int64_t step, Better better, std::span<int64_t> found) {
  std::array<T, Lines::kMaxBundle> best{};
  std::array<int32_t, Lines::kMaxBundle> positions{};
  std::copy_n(lines, found.size(), best.begin());
  for (int32_t i = 1; i < length; ++i) {
    const T* row = lines + (i * step);
#pragma omp simd
    for (size_t lane = 0; lane < found.size(); ++lane) {
      const T old = best[lane];
      const bool wins = (better(row[lane], old) | isNan(row[lane])) & !isNan(old);
      best[lane] = wins ? row[lane] : old;
      positions[lane] += (i - positions[lane]) & -int32_t{wins};
    }
  }
  std::copy_n(positions.begin(), found.size(), found.begin());
}

template <class Better>
void evalExtreme(const EvalContext& c) {
  const Lines lines(c.input().shape(), c.attr<int64_t>("axis"));
  const int64_t first = c.attr<bool>("last") ? lines.length - 1 : 0;
  const int64_t direction = c.attr<bool>("last") ? -1 : 1;
  int64_t* out = c.output().mutableValues<int64_t>().data();
  dispatchCompared(c.input(), [&]<class T>(const Tensor& x) {
    const T* in = x.values<T>().data() + (first * lines.inner);
    const auto searchBundle = [&](int64_t line, int64_t count) {
      const std::span<int64_t> found(out + line, count);
      const T* start = in + lines.startOf(line);
      if (count > 1 && lines.length <= INT32_MAX) {
        findExtremes(start, lines.length, direction * lines.inner, Better{}, found);
      } else {
        for (int64_t& steps : found) steps = findExtreme(start++, lines.length, direction * lines.inner, Better{});
      }
      for (int64_t& steps : found) steps = first + (direction * steps);
    };
    parallelForRanges(lines.count(), x.size(),
                      [&](int64_t begin, int64_t end) { lines.forEachBundle(begin, end, searchBundle); });
  });
}

template <class Better>
OpDef extremeOp(const char* name) {
  return {.name = name,
          .traits = {.zeroGradient = true},
          .operands = {Role::data},
          .attributes = {{"axis", int64_t{0}}, {"keepDims", false}, {"last", false}},
          .inferTypes = indicesType,
          .inferShapes = extremeShape,
          .batch = batchAlongAxis,
          .eval = evalExtreme<Better>};
}

const OpDef kArgmax = extremeOp<std::greater<>>("argmax");
const OpDef kArgmin = extremeOp<std::less<>>("argmin");

SDVariable extreme(const OpDef& op, const SDVariable& x, int64_t axis, KeepDims keep, Tie tie) {
  return applyOp(op, {x}, {{"axis", axis}, {"keepDims", keep == KeepDims::yes}, {"last", tie == Tie::last}});
}

}  // namespace

Sorted topK(const SDVariable& x, const Operand& k, int64_t axis, SortOrder order) {
  const SDVariable indices =
      applyOp(kTopIndices, {x, integerBeside(x, k)}, {{"axis", axis}, {"descending", order == SortOrder::descending}});
  return {gatherElements(x, indices, axis), indices};
}

Sorted sort(const SDVariable& x, int64_t axis, SortOrder order) { return topK(x, sizeAt(x, axis), axis, order); }

SDVariable argmax(const SDVariable& x, int64_t axis, KeepDims keep, Tie tie) {
  return extreme(kArgmax, x, axis, keep, tie);
}

SDVariable argmin(const SDVariable& x, int64_t axis, KeepDims keep, Tie tie) {
  return extreme(kArgmin, x, axis, keep, tie);
}

void registerOrdering(OpRegistry& registry) {
  registry.add({&kTopIndices, &kArgmax, &kArgmin});
  registerCumulative(registry);
}

}  // namespace dodiff
