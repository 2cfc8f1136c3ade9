#include "runtime/jit/reducer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "graph/tensor/dispatch.h"
#include "graph/tensor/memory.h"

namespace dodiff::jit {
namespace {

template <class Action>
void withCombiner(ReduceOp reduceOp, const Action& action) {
  switch (reduceOp) {
    case ReduceOp::sum:
      return action(std::plus<double>{});
    case ReduceOp::max:
      return action([](double a, double b) { return a > b || std::isnan(a) ? a : b; });
    case ReduceOp::min:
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

constexpr auto kReplace = []<class Target>(Target /*old*/, auto value) { return static_cast<Target>(value); };

}  // namespace

Reducer::Reducer(const Stream& stream, const Blocking& blocking, int64_t totalCount)
    : reduceOp_(stream.reduceOp.value()),
      dtype_(stream.dtype),
      elementBytes_(stream.elementBytes()),
      rowStride_(stream.rowStride()),
      keepsColumns_(stream.columnStride() != 0),
      period_(blocking.columns),
      pitch_(keepsColumns_ ? padToLanes(blocking.columns * blocking.rowsPerLine) : 1),
      partialBytes_(alignUp((accumulates() ? 1 : blocking.rows / blocking.rowsPerLine) * pitch_ * elementBytes_)),
      totalCount_(totalCount) {}

std::byte* Reducer::partialsIn(std::byte* memory) { return memory + alignUp(sizeof(Pending)); }

size_t Reducer::scratchBytes() const {
  return alignUp(sizeof(Pending)) + partialBytes_ + (totalCount_ * sizeof(double));
}

void Reducer::begin(std::byte* memory) const {
  pendingIn(memory) = {};
  std::fill_n(totalsIn(memory), totalCount_, identityOf(reduceOp_));
}

Cursor Reducer::beginBlock(int64_t first, BlockSize extent, std::byte* memory, std::byte* result) const {
  if (totalCount_ == 0 && !accumulates()) return {result + (first * elementBytes_), rowStride_ * elementBytes_};
  Pending& pending = pendingIn(memory);
  const bool continues = accumulates() && pending.first == first && pending.extent.columns == extent.columns &&
                         pending.extent.rows + extent.rows <= kMaxReducedRows;
  if (!continues) flush(memory, result);
  if (!continues && accumulates()) {
    dispatch<Kinds::floating>(dtype_, [&]<class Real>() {
      std::fill_n(reinterpret_cast<Real*>(partialsIn(memory)), padToLanes(extent.columns), identityOf(reduceOp_));
    });
  }
  pending = {first, {pending.extent.rows + extent.rows, extent.columns}};
  return {partialsIn(memory), accumulates() ? 0 : pitch_ * elementBytes_};
}

template <class Real, class Target, class Combine>
void Reducer::combinePartials(const Real* partials, BlockSize extent, Target* targets, Combine combine) const {
  if (!keepsColumns_) return combineLine(partials, extent.rows, targets, rowStride_, combine);
  for (int64_t row = 0; row < (accumulates() ? 1 : extent.rows); ++row) {
    for (int64_t column = 0; column < extent.columns; column += period_) {
      combineLine(partials + (row * pitch_) + column, std::min(period_, extent.columns - column),
                  targets + (row * rowStride_), 1, combine);
    }
  }
}

void Reducer::flush(std::byte* memory, std::byte* result) const {
  const Pending pending = std::exchange(pendingIn(memory), {});
  if (pending.extent.rows == 0) return;
  dispatch<Kinds::floating>(dtype_, [&]<class Real>() {
    const auto* partials = reinterpret_cast<const Real*>(partialsIn(memory));
    const auto into = [&](auto* targets, auto combine) {
      combinePartials(partials, pending.extent, targets + pending.first, combine);
    };
    if (totalCount_ == 0) return into(reinterpret_cast<Real*>(result), kReplace);
    withCombiner(reduceOp_, [&](auto combine) { into(totalsIn(memory), combine); });
  });
}

void Reducer::merge(std::byte* memory, int chunks, size_t chunkStride, int64_t begin, int64_t end,
                    std::byte* result) const {
  double* totals = totalsIn(memory) + begin;
  for (int chunk = 1; chunk < chunks; ++chunk) {
    const double* others = totalsIn(memory + (chunk * chunkStride)) + begin;
    withCombiner(reduceOp_, [&](auto combine) { combineLine(others, end - begin, totals, 1, combine); });
  }
  dispatch<Kinds::floating>(dtype_, [&]<class Real>() {
    combineLine(totals, end - begin, reinterpret_cast<Real*>(result) + begin, 1, kReplace);
  });
}

}  // namespace dodiff::jit
