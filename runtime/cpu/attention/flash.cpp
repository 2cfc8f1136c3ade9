// Attention on panels of queries. Each lane of a vector belongs to one query, so a softmax needs no work across lanes,
// and both products broadcast single elements of the keys or values. The keys pass by in blocks that stay in the cache,
// and what has been summed is scaled down whenever a block brings a larger score.

#include "runtime/cpu/attention/flash.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numbers>

#include "runtime/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/attention/flash.cpp"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace dodiff::attention::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using cpu::HWY_NAMESPACE::copyTransposed;
using cpu::HWY_NAMESPACE::Floats;
using cpu::HWY_NAMESPACE::kFloats;
using cpu::HWY_NAMESPACE::kLanes;
using cpu::HWY_NAMESPACE::splat;
using Ints = hn::RebindToSigned<Floats>;
using V = hn::Vec<Floats>;

constexpr int64_t kPanel = 2 * kLanes;
static_assert(kPanel <= kMaxPanel);

/// One number for each query of a panel.
using Line = std::array<V, 2>;

HWY_INLINE Line filled(float x) { return {splat(x), splat(x)}; }
HWY_INLINE float& laneOf(Line* lines, int64_t line, int64_t query) {
  return reinterpret_cast<float*>(lines + line)[query];
}

/// Sets to(r, c) to from(c, r) times `scale`, for the first rows and columns of `to`.
void transposeInto(Matrix<float> to, Matrix<const float> from, int64_t rows, int64_t columns, float scale) {
  const int64_t squareRows = to.columnStride == 1 && from.columnStride == 1 ? rows / kLanes * kLanes : 0;
  const int64_t squareColumns = columns / kLanes * kLanes;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; row < squareRows && row % kLanes == 0 && column < squareColumns; column += kLanes) {
      copyTransposed(&from.at(column, row), from.rowStride, &to.at(row, column), to.rowStride, scale);
    }
    for (int64_t column = row < squareRows ? squareColumns : 0; column < columns; ++column) {
      to.at(row, column) = from.at(column, row) * scale;
    }
  }
}

/// exp(x) for x <= 0 and NaN. What would be denormal is 0.
HWY_INLINE V expOfNonPositive(V x) {
  // Adding this rounds to a whole number n, and leaves the exponent field of 2^n in the low bits.
  const V rounder = splat(0x1.8p23F + 127);
  const V shifted = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const V n = hn::Sub(shifted, rounder);
  constexpr float kCoarseLn2 = 0.693359375F;
  const V rest = hn::NegMulAdd(n, splat(static_cast<float>(std::numbers::ln2 - kCoarseLn2)),
                               hn::NegMulAdd(n, splat(kCoarseLn2), x));
  V series = splat(1 / 720.0F);
  HWY_UNROLL(6)
  for (const float term : {1 / 120.0F, 1 / 24.0F, 1 / 6.0F, 0.5F, 1.0F, 1.0F})
    series = hn::MulAdd(series, rest, splat(term));
  const V power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(Ints(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(series, power));
}

/// Sets out[r] to start(r) plus the sum of a(r, i) * lines[i], for a few rows from `first` on.
template <int64_t rows, class Start>
HWY_INLINE void multiplyRows(Matrix<const float> a, int64_t first, std::span<const Line> lines, const Start& start,
                             Line* out) {
  std::array<Line, rows> totals;
  HWY_UNROLL(6)
  for (int64_t r = 0; r < rows; ++r) totals[r] = start(first + r);
  const float* column = &a.at(first, 0);
  for (const Line& line : lines) {
    HWY_UNROLL(6)
    for (int64_t r = 0; r < rows; ++r) {
      const V factor = splat(column[r * a.rowStride]);
      totals[r][0] = hn::MulAdd(factor, line[0], totals[r][0]);
      totals[r][1] = hn::MulAdd(factor, line[1], totals[r][1]);
    }
    column += a.columnStride;
  }
  HWY_UNROLL(6)
  for (int64_t r = 0; r < rows; ++r) {
    out[first + r][0] = totals[r][0];
    out[first + r][1] = totals[r][1];
  }
}

/// Six rows fill the 16 registers of AVX2, and four still hide the latency of the sums.
template <class Start>
HWY_INLINE void multiply(Matrix<const float> a, std::span<const Line> lines, const Start& start, std::span<Line> out) {
  const int64_t rows = std::ssize(out);
  int64_t row = 0;
  for (; rows - row >= 6 && rows - row != 8; row += 6) multiplyRows<6>(a, row, lines, start, out.data());
  for (; rows - row >= 4; row += 4) multiplyRows<4>(a, row, lines, start, out.data());
  for (; row < rows; ++row) multiplyRows<1>(a, row, lines, start, out.data());
}

/// Rows that lie far apart would push each other out of the cache.
Matrix<const float> packed(Matrix<const float> source, int64_t rows, int64_t columns, float scale, float* target) {
  for (int64_t row = 0; row < rows; ++row) {
    float* to = target + (row * columns);
    int64_t i = 0;
    for (; source.columnStride == 1 && i + kLanes <= columns; i += kLanes) {
      hn::StoreU(hn::Mul(hn::LoadU(kFloats, &source.at(row, i)), splat(scale)), kFloats, to + i);
    }
    for (; i < columns; ++i) to[i] = source.at(row, i) * scale;
  }
  return {target, columns, 1};
}

/// The first `count` elements, and 0 in the other lanes.
template <class T>
HWY_INLINE V loadSome(const T* data, int64_t count) {
  const hn::Rebind<T, Floats> stored;
  const auto elements =
      count >= kLanes ? hn::LoadU(stored, data) : hn::LoadN(stored, data, std::max<int64_t>(count, 0));
  if constexpr (std::is_same_v<T, float>) {
    return elements;
  } else {
    return hn::ConvertTo(kFloats, hn::PromoteTo(Ints(), elements));
  }
}

/// Runs one head, a panel at a time.
class HeadRunner {
 public:
  HeadRunner(const AttentionMatch& match, const Extents& extents, const Head& head, float* scratch)
      : match_(match),
        extents_(extents),
        head_(head),
        queries_(reinterpret_cast<Line*>(scratch), extents.features),
        sums_(std::to_address(queries_.end()), extents.outputs),
        block_(std::to_address(sums_.end()), kKeyBlock) {
    auto* rest = reinterpret_cast<float*>(std::to_address(block_.end()));
    keys_ = packed(head.keys, extents.keys, extents.features, match.keyScale, rest);
    values_ = packed(head.values, extents.keys, extents.outputs, 1, rest + (extents.keys * extents.features));
  }

  void runPanel(int64_t first) {
    first_ = first;
    count_ = std::min(kPanel, head_.queryCount - first);
    loadQueries();
    // Unlike -infinity, this can be subtracted from a block of hidden keys.
    peak_ = filled(std::numeric_limits<float>::lowest());
    total_ = filled(0);
    std::ranges::fill(sums_, total_);
    for (int64_t key = 0; key < extents_.keys; key += kKeyBlock) {
      const std::span<Line> scores = block_.first(std::min(kKeyBlock, extents_.keys - key));
      computeScores(key, scores);
      for (size_t step = 0; step < match_.steps.size(); ++step) applyStep(step, key, scores);
      addValues(key, scores, toWeights(scores));
    }
    storeResults();
  }

 private:
  HWY_NOINLINE void loadQueries() const {
    if (count_ < kPanel) std::ranges::fill(queries_, filled(0));
    const Matrix<const float>& all = head_.queries;
    transposeInto({&laneOf(queries_.data(), 0, 0), kPanel, 1}, {&all.at(first_, 0), all.rowStride, all.columnStride},
                  extents_.features, count_, match_.queryScale);
  }

  HWY_NOINLINE void computeScores(int64_t key, std::span<Line> scores) const {
    multiply({&keys_.at(key, 0), keys_.rowStride, 1}, queries_, [](int64_t) HWY_ATTR { return filled(0); }, scores);
  }

  template <class T, class Combine>
  void combineScores(size_t step, int64_t key, std::span<Line> scores, const Combine& combine) const {
    const Matrix<const void>& untyped = head_.stepOperands[step];
    const Matrix<const T> operand{static_cast<const T*>(untyped.data), untyped.rowStride, untyped.columnStride};
    const int64_t count = count_;
    const T* column = &operand.at(first_, key);
    for (Line& line : scores) {
      const Line given = operand.rowStride == 0
                             ? filled(*column)
                             : Line{loadSome(column, count), loadSome(column + kLanes, count - kLanes)};
      line[0] = combine(line[0], given[0]);
      line[1] = combine(line[1], given[1]);
      column += operand.columnStride;
    }
  }

  HWY_NOINLINE void applyStep(size_t step, int64_t key, std::span<Line> scores) const {
    const V other = splat(match_.steps[step].replacement);
    const V no = splat(0);
    switch (match_.steps[step].kind) {
      case ScoreStep::Kind::add:
        return combineScores<float>(step, key, scores, [](V a, V b) HWY_ATTR { return hn::Add(a, b); });
      case ScoreStep::Kind::multiply:
        return combineScores<float>(step, key, scores, [](V a, V b) HWY_ATTR { return hn::Mul(a, b); });
      case ScoreStep::Kind::divide:
        return combineScores<float>(step, key, scores, [](V a, V b) HWY_ATTR { return hn::Div(a, b); });
      case ScoreStep::Kind::keepWhere:
        return combineScores<uint8_t>(step, key, scores,
                                      [=](V a, V b) HWY_ATTR { return hn::IfThenElse(hn::Eq(b, no), other, a); });
      case ScoreStep::Kind::replaceWhere:
        return combineScores<uint8_t>(step, key, scores,
                                      [=](V a, V b) HWY_ATTR { return hn::IfThenElse(hn::Eq(b, no), a, other); });
    }
  }

  /// Turns scores into weights relative to the largest so far, and returns the factor for the earlier ones.
  /// A NaN reaches the total through its own weight, whatever the maximum makes of it.
  HWY_NOINLINE Line toWeights(std::span<Line> scores) {
    Line peak = peak_;
    for (const Line& line : scores) peak = {hn::Max(peak[0], line[0]), hn::Max(peak[1], line[1])};
    Line decay;
    for (size_t half = 0; half < 2; ++half) {
      const V largest = peak[half];
      V total = splat(0);
      HWY_UNROLL(2)
      for (Line& line : scores) {
        line[half] = expOfNonPositive(hn::Sub(line[half], largest));
        total = hn::Add(total, line[half]);
      }
      decay[half] = expOfNonPositive(hn::Sub(peak_[half], largest));
      total_[half] = hn::MulAdd(total_[half], decay[half], total);
    }
    peak_ = peak;
    return decay;
  }

  HWY_NOINLINE void addValues(int64_t key, std::span<const Line> weights, const Line& decay) const {
    const auto decayed = [&](int64_t i)
                             HWY_ATTR { return Line{hn::Mul(sums_[i][0], decay[0]), hn::Mul(sums_[i][1], decay[1])}; };
    multiply({&values_.at(key, 0), 1, values_.rowStride}, weights, decayed, sums_);
  }

  HWY_NOINLINE void storeResults() {
    const Line factor = {hn::Div(splat(1), total_[0]), hn::Div(splat(1), total_[1])};
    for (Line& line : sums_) line = {hn::Mul(line[0], factor[0]), hn::Mul(line[1], factor[1])};
    for (int64_t query = 0; match_.dropsNan && query < count_; ++query) {
      const bool hasWeights = laneOf(&total_, 0, query) > 0;
      if (!hasWeights) weighWithZeros(query);
    }
    const Matrix<float>& all = head_.result;
    transposeInto({&all.at(first_, 0), all.rowStride, all.columnStride}, {&laneOf(sums_.data(), 0, 0), kPanel, 1},
                  count_, extents_.outputs, 1);
  }

  /// That gives NaN where a value is not finite.
  void weighWithZeros(int64_t query) const {
    for (int64_t i = 0; i < extents_.outputs; ++i) {
      float total = 0;
      for (int64_t key = 0; key < extents_.keys; ++key) total += 0 * values_.at(key, i);
      laneOf(sums_.data(), i, query) = total;
    }
  }

  /// For each query, the largest score so far, and the sum of the weights.
  Line peak_{};
  Line total_{};
  const AttentionMatch& match_;
  const Extents& extents_;
  const Head& head_;
  Matrix<const float> keys_;
  Matrix<const float> values_;
  /// A line for each feature, for each output, and for each key of a block.
  std::span<Line> queries_;
  std::span<Line> sums_;
  std::span<Line> block_;
  /// The panel's queries.
  int64_t first_ = 0;
  int64_t count_ = 0;
};

}  // namespace

void attendInPanels(const AttentionMatch& match, const Extents& extents, const Head& head, float* scratch) {
  HeadRunner runner(match, extents, head, scratch);
  for (int64_t first = 0; first < head.queryCount; first += kPanel) runner.runPanel(first);
}

}  // namespace dodiff::attention::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace dodiff::attention {

HWY_EXPORT(attendInPanels);

size_t scratchBytes(const Extents& extents) {
  const int64_t width = extents.features + extents.outputs;
  return (((width + kKeyBlock) * kMaxPanel) + (extents.keys * width)) * sizeof(float);
}

void attend(const AttentionMatch& match, const Extents& extents, const Head& head, float* scratch) {
  HWY_DYNAMIC_DISPATCH(attendInPanels)(match, extents, head, scratch);
}

}  // namespace dodiff::attention
#endif
