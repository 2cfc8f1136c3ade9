#include "runtime/fused/reduction.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "graph/memory.h"

namespace dodiff::fused {
namespace {

template <class Action>
void withCombiner(Fold fold, const Action& action) {
  switch (fold) {
    case Fold::sum:
      return action(std::plus<double>{});
    case Fold::max:
      return action([](double a, double b) { return a > b || std::isnan(a) ? a : b; });
    case Fold::min:
      return action([](double a, double b) { return a < b || std::isnan(a) ? a : b; });
  }
}

/// Sets `targets[i * step]` to its combination with `values[i]`.
template <class Value, class Target, class Combine>
void combineLine(const Value* values, int64_t count, Target* targets, int64_t step, Combine combine) {
  if (step == 0) {
    Target total = *targets;
    for (int64_t i = 0; i < count; ++i) total = combine(total, values[i]);
    *targets = total;
  } else if (step == 1) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) targets[i] = combine(targets[i], values[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) targets[i * step] = combine(targets[i * step], values[i]);
  }
}

constexpr auto kReplace = [](float /*old*/, auto value) { return static_cast<float>(value); };

}  // namespace

Reduction::Reduction(const Stream& stream, const Space& space, const Blocking& blocking)
    : fold_(stream.fold.value()),
      rowStride_(stream.rowStride()),
      keepsColumns_(stream.columnStride() != 0),
      totalCount_(blocksFinish(stream, blocking) ? 0 : resultCount(stream, space)) {
  const int64_t width = keepsColumns_ ? padToLanes(blocking.columns) : 1;
  pitch_ = keepsColumns_ && rowStride_ == 0 ? 0 : width;
  partialBytes_ = alignUp((((blocking.rows - 1) * pitch_) + width) * sizeof(float));
}

size_t Reduction::scratchBytes() const { return partialBytes_ + (totalCount_ * sizeof(double)); }

void Reduction::beginPart(std::byte* memory) const { std::fill_n(totalsIn(memory), totalCount_, identityOf(fold_)); }

Cursor Reduction::beginBlock(int64_t columns, std::byte* memory) const {
  if (pitch_ == 0) std::fill_n(reinterpret_cast<float*>(memory), padToLanes(columns), identityOf(fold_));
  return {memory, pitch_ * int64_t{sizeof(float)}};
}

void Reduction::endBlock(int64_t rows, int64_t columns, int64_t first, std::byte* memory, float* result) const {
  const auto* partials = reinterpret_cast<const float*>(memory);
  const auto combineInto = [&](auto* targets, auto combine) {
    if (!keepsColumns_) return combineLine(partials, rows, targets, rowStride_, combine);
    for (int64_t row = 0; row < (pitch_ == 0 ? 1 : rows); ++row) {
      combineLine(partials + (row * pitch_), columns, targets + (row * rowStride_), 1, combine);
    }
  };
  if (totalCount_ == 0) return combineInto(result + first, kReplace);
  withCombiner(fold_, [&](auto combine) { combineInto(totalsIn(memory) + first, combine); });
}

void Reduction::merge(std::byte* memory, int parts, size_t partStride, int64_t begin, int64_t end,
                      float* result) const {
  double* totals = totalsIn(memory) + begin;
  for (int part = 1; part < parts; ++part) {
    const double* others = totalsIn(memory + (part * partStride)) + begin;
    withCombiner(fold_, [&](auto combine) { combineLine(others, end - begin, totals, 1, combine); });
  }
  combineLine(totals, end - begin, result + begin, 1, kReplace);
}

}  // namespace dodiff::fused
