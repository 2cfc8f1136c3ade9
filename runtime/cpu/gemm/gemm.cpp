// The loops, from the outside: blocks of MC rows, of KC along K, and of NC columns. A KC x NC block of B stays in the
// level-2 cache while it is multiplied by one MR x KC panel of A after another, each of which stays in the level-1
// cache. So A needs no packing, unless its elements along K lie far apart.

#include "runtime/cpu/gemm/gemm.h"

#include <fmt/format.h>

#include "graph/support/machine.h"
#include "runtime/schedule/lookahead.h"

namespace dodiff::cpu {
namespace {

constexpr int64_t kMc = 100 * kMr;
/// An epilogue's loop is unrolled for about this many columns.
constexpr int64_t kColumnsOfLoop = 32;

template <class Real>
int64_t elementsInLevel1() {
  return cacheSizes().level1 / int64_t{sizeof(Real)};
}
template <class Real>
int64_t elementsInLevel2() {
  return cacheSizes().level2 / int64_t{sizeof(Real)};
}

/// A panel of A takes three eighths of the level-1 cache, through the rest of which B streams.
template <class Real>
int64_t largestKc() {
  return 3 * elementsInLevel1<Real>() / 8 / kMr;
}
/// The level-2 cache also holds the next block of B, and what passes through it of A and C.
template <class Real>
int64_t elementsInBlockOfB() {
  return elementsInLevel2<Real>() / 8;
}

int64_t footprintOf(const Offsets& offsets) { return offsets.count() * std::abs(offsets.step()); }

/// Within the size of the level-1 cache, strides cause no conflict misses.
template <class Real>
bool isCompact(const Offsets& offsets) {
  return footprintOf(offsets) <= elementsInLevel1<Real>();
}

/// The microkernel reads whole vectors. One row of tiles does not repay packing, and so packs only a ragged last panel.
template <class Real>
int64_t columnsInPlace(const GemmProblem& problem) {
  const Matrices& b = problem.b;
  if (!b.rows.isLinear() || !b.columns.isContiguous()) return 0;
  const int64_t n = problem.n();
  const bool isRagged = n % laneCount<Real>() != 0;
  if (problem.m() <= kMr) return isRagged ? n - (n % nr<Real>()) : n;
  return !isRagged && isCompact<Real>(b.rows) ? n : 0;
}

/// As much as the block can prefetch: the microkernel does so once in each step along K.
template <class Real>
std::span<const std::byte> takeForPrefetch(Lookahead* lookahead, const GemmBlock<Real>& block, int64_t nr) {
  if (lookahead == nullptr) return {};
  return lookahead->take(divideUp(block.m, kMr) * divideUp(block.n, nr) * block.k * kAlignment);
}

/// Multiplies some rows at a time, so that the epilogue's loop finds them in the level-2 cache, beside the block of B.
template <class Real>
void multiplyWithLoop(GemmBlock<Real> block, const Destination& c, int64_t firstRow, int thread) {
  const GemmBlock<Real> whole = block;
  const int64_t most = roundUp(divideUp(elementsInLevel2<Real>() / 8, whole.n), kMr);
  const auto prefetched = std::ssize(whole.prefetch);
  forEachBlock({0, whole.m}, most, kMr, [&](Interval rows) {
    block.m = rows.size();
    block.a.rows = whole.a.rows + rows.begin;
    block.cRows = whole.cRows + rows.begin;
    block.prefetch = whole.prefetch.subspan(prefetched * rows.begin / whole.m, prefetched * rows.size() / whole.m);
    macrokernel(block);
    c.finishBlock({firstRow + rows.begin, firstRow + rows.end}, {whole.firstColumn, whole.firstColumn + whole.n},
                  thread);
  });
}

}  // namespace

/// What one thread needs for its share of one matrix of the batch.
template <class Real>
struct Gemm<Real>::Chunk {
  const Real* a;
  const Real* b;
  const Destination& c;
  int64_t matrix;
  int thread;
  std::byte* scratch;
};

template <class Real>
Gemm<Real>::Gemm(GemmProblem problem, int maxThreads, int64_t epilogueCost)
    : problem_(std::move(problem)),
      packsA_(std::abs(problem_.a.columns.step()) > kPerLine<Real> && !isCompact<Real>(problem_.a.columns) &&
              problem_.n() > nr_),
      columnsInPlace_(columnsInPlace<Real>(problem_)),
      kc_(evenBlock(problem_.k(), largestKc<Real>(), kPerLine<Real>)),
      nc_(roundUp(elementsInBlockOfB<Real>() / kc_, std::max(nr_, kColumnsOfLoop))) {
  cutForThreads(maxThreads, epilogueCost);
  for (int64_t slice = 0; slices_ > 1 && slice < slices_; ++slice)
    sliceStarts_.push_back(slice * problem_.m() * problem_.n());
  const int64_t mc = std::min(roundUp(problem_.m(), kMr), kMc);
  aRows_ = {mc, bytesPerThread_};
  cRows_ = {mc, bytesPerThread_};
  aColumns_ = {kc_, bytesPerThread_};
  bRows_ = {kc_, bytesPerThread_};
  packedARows_ = {packsA_ ? mc : 0, bytesPerThread_};
  packedA_ = {packsA_ ? mc * kc_ : 0, bytesPerThread_};
  packedB_ = {kc_ * std::min(nc_, roundUp(problem_.n(), nr_)), bytesPerThread_};
}

/// Where C is small, cutting it leaves threads idle or has all of them read the same operand. Split-K avoids both, for
/// the price of adding up the partial sums.
template <class Real>
void Gemm<Real>::cutForThreads(int maxThreads, int64_t epilogueCost) {
  // In multiply-adds.
  constexpr double kCostOfPartialSum = 24;
  constexpr double kCostOfSecondPhase = 1e5;
  const auto gridFor = [&](int64_t threads) {
    return Grid::best(problem_.batch(), problem_.m(), problem_.n(), nr_, static_cast<int>(threads));
  };
  const auto k = static_cast<double>(problem_.k() + epilogueCost);
  const int threads = threadsForInstructions(gridFor(1).cost * k / static_cast<double>(laneCount<Real>()), maxThreads);
  grid_ = gridFor(threads);
  double least = grid_.cost * static_cast<double>(problem_.k());

  const int64_t blocks = divideUp(problem_.k(), kc_);
  for (int64_t slices = 2; problem_.batch() == 1 && slices <= std::min<int64_t>(threads, blocks); ++slices) {
    const Grid grid = gridFor(threads / slices);
    const double cost = (grid.cost * static_cast<double>(divideUp(blocks, slices) * kc_)) + kCostOfSecondPhase +
                        (kCostOfPartialSum * static_cast<double>(problem_.m() * problem_.n() * slices) / threads);
    if (cost < least) std::tie(least, grid_, slices_) = std::tie(cost, grid, slices);
  }
}

template <class Real>
size_t Gemm<Real>::partialSumBytes() const {
  return slices_ > 1 ? alignUp(slices_ * problem_.m() * problem_.n() * sizeof(Real)) : 0;
}

template <class Real>
Array Gemm<Real>::prepack(FragmentBuilder& builder, const Array& b) {
  const bool isSmall = columnsInPlace_ == problem_.n() && footprintOf(problem_.b.rows) <= elementsInLevel1<Real>() / 2;
  if (b.dtype == dtypeOf<Real>() && (!builder.isInvariant(b) || problem_.b.batch.count() > 1 || isSmall)) return b;
  typeOfB_ = b.dtype;
  isPrepacked_ = true;
  columnsInPlace_ = 0;
  // Nothing prefetches the first block of B. So blocks are narrow if A can stay in the level-2 cache between them.
  if (problem_.m() * kc_ <= elementsInLevel2<Real>() / 4) nc_ = std::max(nr_, kColumnsOfLoop);
  const Array packed = builder.allocate(b.dtype, Layout::rowMajor({problem_.k(), roundUp(problem_.n(), nr_)}));
  const auto self = std::make_shared<const Gemm>(*this);
  const auto signature = [self] {
    return fmt::format("panels {}x{} {}{}", self->kc_, self->nr_, self->problem_.b.rows.toString(),
                       self->problem_.b.columns.toString());
  };
  using Operands = std::span<std::byte* const>;
  const size_t width = byteSize(b.dtype);
  const auto copy = width == 1   ? &Gemm::copyPanels<uint8_t>
                    : width == 2 ? &Gemm::copyPanels<uint16_t>
                                 : &Gemm::copyPanels<Real>;
  const auto pack = [self, copy](Operands at, std::byte*) {
    !self->isBNarrow() ? self->packAllOfB(reals<Real>(at[0]), at[1]) : (*self.*copy)(at[0], at[1], false);
  };
  builder.emit({.implementation = "pack",
                .launch = pack,
                .signature = signature,
                .unpack = [self, copy](Operands at, std::byte*) { (*self.*copy)(at[0], at[1], true); }},
               {b}, {packed});
  return packed;
}

template <class Real>
void Gemm<Real>::packAllOfB(const Real* b, std::byte* packed) const {
  const Matrices& strides = problem_.b;
  Sizes starts(problem_.k());
  strides.rows.list(0, problem_.k(), 0, starts.data());
  parallelForRanges(divideUp(problem_.n(), nr_), problem_.n() * problem_.k(), [&](int64_t begin, int64_t end) {
    const Interval mine{begin * nr_, std::min(end * nr_, problem_.n())};
    for (int64_t first = 0; first < problem_.k(); first += kc_) {
      const std::span block = std::span(starts).subspan(first, std::min(kc_, problem_.k() - first));
      packB(b + strides.columns[mine.begin], block, mine.size(), strides.columns.step(),
            reals<Real>(packed + (prepackedBlock(packed, first, mine).data() - packed)));
    }
  });
}

template <class Real>
template <class T>
void Gemm<Real>::copyPanels(std::byte* b, std::byte* packed, bool unpacks) const {
  const Matrices& strides = problem_.b;
  const int64_t step = strides.columns.step();
  Sizes starts(problem_.k());
  strides.rows.list(0, problem_.k(), 0, starts.data());
  const auto copyPanel = [&](int64_t first, int64_t column) {
    const int64_t count = std::min(nr_, problem_.n() - column);
    T* panel = reinterpret_cast<T*>(packed + (prepackedBlock(packed, first, {column, column}).data() - packed));
    for (int64_t k = first; k < std::min(first + kc_, problem_.k()); ++k, panel += nr_) {
      T* row = reinterpret_cast<T*>(b) + starts[k] + (column * step);
      if (unpacks) {
        for (int64_t i = 0; i < count; ++i) row[i * step] = panel[i];
      } else {
        for (int64_t i = 0; i < nr_; ++i) panel[i] = i < count ? row[i * step] : T{0};
      }
    }
  };
  parallelForRanges(divideUp(problem_.n(), nr_), problem_.n() * problem_.k(), [&](int64_t begin, int64_t end) {
    for (int64_t column = begin * nr_; column < end * nr_; column += nr_) {
      for (int64_t first = 0; first < problem_.k(); first += kc_) copyPanel(first, column);
    }
  });
}

/// All panels of the same KC rows lie together.
template <class Real>
std::span<const std::byte> Gemm<Real>::prepackedBlock(const void* packed, int64_t firstK, Interval columns) const {
  const int64_t rows = std::min(kc_, problem_.k() - firstK);
  const size_t width = byteSize(typeOfB_);
  const int64_t offset = (firstK * roundUp(problem_.n(), nr_)) + (columns.begin * rows);
  return {static_cast<const std::byte*>(packed) + (offset * width), columns.size() * rows * width};
}

template <class Real>
PanelReader Gemm<Real>::panelReader() const
  requires std::is_same_v<Real, float>
{
  // The rows of a panel lie together only up to the end of a block of KC.
  const auto locate = [self = std::make_shared<const Gemm>(*this)](const std::byte* packed, int64_t column,
                                                                   Interval rows) {
    const int64_t skipped = rows.begin % self->kc_;
    const size_t rowBytes = self->nr_ * byteSize(self->typeOfB_);
    return self->prepackedBlock(packed, rows.begin - skipped, {column, column + self->nr_})
        .subspan(skipped * rowBytes, std::min(rows.size(), self->kc_ - skipped) * rowBytes);
  };
  const auto read = [locate, dtype = typeOfB_, nr = nr_](const std::byte* packed, int64_t column, Interval rows,
                                                         float* buffer) -> const float* {
    for (Interval rest = rows; rest.size() > 0;) {
      const std::span<const std::byte> stored = locate(packed, column, rest);
      const auto count = static_cast<int64_t>(stored.size() / byteSize(dtype));
      const auto* asFloats = reinterpret_cast<const float*>(stored.data());
      if (dtype == DType::f32 && count == rows.size() * nr) return asFloats;
      float* to = buffer + ((rest.begin - rows.begin) * nr);
      if (dtype == DType::f32) {
        std::copy_n(asFloats, count, to);
      } else {
        widenPanels(stored.data(), dtype, count, to);
      }
      rest.begin += count / nr;
    }
    return buffer;
  };
  return {problem_.k(), problem_.n(), read, locate};
}

template <class Real>
void Gemm<Real>::run(const Real* a, const Real* b, const Destination& c, std::byte* scratch) const {
  const DenormalMode<Real> denormals;
  Real* partials = reals<Real>(scratch + (threads() * bytesPerThread_));
  parallelFor(problem_.batch() * slices_ * grid_.chunks(), threads(), [&](int64_t index, int thread) {
    // There is either a batch or a split along K.
    const int64_t slice = slices_ > 1 ? index / grid_.chunks() : 0;
    const int64_t matrix = slices_ > 1 ? 0 : index / grid_.chunks();
    const Destination partial{.result = partials + (slice * problem_.m() * problem_.n())};
    const Chunk chunk{a, b, slices_ > 1 ? partial : c, matrix, thread, scratch + (thread * bytesPerThread_)};
    forEachBlock(grid_.rowsOf(index, problem_.m()), kMc, kMr, [&](Interval rows) {
      multiplyRowBlock(chunk, rows, share(problem_.k(), slice, slices_, kc_),
                       grid_.columnsOf(index, problem_.n(), nr_));
    });
  });
  if (slices_ > 1) sumSlices(partials, c);
}

template <class Real>
void Gemm<Real>::sumSlices(const Real* partials, const Destination& c) const {
  const int64_t n = problem_.n();
  const int64_t count = problem_.m() * n;
  const Interval columns{c.firstColumn, c.firstColumn + n};
  const int chunks = threadsForInstructions(static_cast<double>(count * slices_), threads());
  parallelFor(chunks, chunks, [&](int64_t chunk, int thread) {
    const Interval rows = share(problem_.m(), chunk, chunks);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      sumRows(partials + (row * n), sliceStarts_, columns, c.postOps, c.resultAs<Real>(), problem_.c.rows[row]);
    }
    c.finishBlock(rows, columns, thread);
  });
}

template <class Real>
void Gemm<Real>::multiplyRowBlock(const Chunk& chunk, Interval rows, Interval ks, Interval columns) const {
  problem_.a.rows.list(rows.begin, rows.size(), problem_.a.batch[chunk.matrix], aRows_.in(chunk.scratch));
  int64_t* cRows = cRows_.in(chunk.scratch);
  if (slices_ == 1) {
    problem_.c.rows.list(rows.begin, rows.size(), problem_.c.batch[chunk.matrix], cRows);
  } else {
    for (int64_t i = 0; i < rows.size(); ++i) cRows[i] = (rows.begin + i) * problem_.n();
  }
  const auto columnsFrom = [&](int64_t first) {
    return Interval{first,
                    std::min({first + nc_, columns.end, first < columnsInPlace_ ? columnsInPlace_ : columns.end})};
  };
  const auto ksFrom = [&](int64_t first) { return Interval{first, std::min(first + kc_, ks.end)}; };
  Lookahead* lookahead = threads() == 1 ? Lookahead::ofThread() : nullptr;

  for (Interval some = ksFrom(ks.begin); some.size() > 0; some = ksFrom(some.end)) {
    const bool isLast = some.end == ks.end;
    GemmBlock<Real> block{.m = rows.size(), .c = chunk.c.template resultAs<Real>(), .cRows = cRows};
    block.k = some.size();
    block.a = blockOfA(chunk, rows.size(), some);
    block.accumulates = some.begin > ks.begin;
    if (isLast) block.postOps = chunk.c.postOps;
    for (Interval span = columnsFrom(columns.begin); span.size() > 0; span = columnsFrom(span.end)) {
      block.b = blockOfB(chunk, rows.size(), some, span);
      block.firstColumn = chunk.c.firstColumn + span.begin;
      block.n = span.size();
      block.prefetch = takeForPrefetch(lookahead, block, nr_);
      if (isPrepacked_ && block.prefetch.empty()) {
        block.prefetch = span.end < columns.end ? prepackedBlock(chunk.b, some.begin, columnsFrom(span.end))
                                                : prepackedBlock(chunk.b, some.end, columnsFrom(columns.begin));
      }
      if (isLast && chunk.c.hasLoop()) {
        multiplyWithLoop(block, chunk.c, (chunk.matrix * problem_.m()) + rows.begin, chunk.thread);
      } else {
        macrokernel(block);
      }
    }
  }
}

template <class Real>
IndirectMatrix<Real> Gemm<Real>::blockOfA(const Chunk& chunk, int64_t rowCount, Interval ks) const {
  int64_t* columns = aColumns_.in(chunk.scratch);
  problem_.a.columns.list(ks.begin, ks.size(), 0, columns);
  const IndirectMatrix<Real> block{chunk.a, aRows_.in(chunk.scratch), columns};
  if (!packsA_) return block;

  packA(block, rowCount, ks.size(), packedA_.in(chunk.scratch));
  int64_t* rows = packedARows_.in(chunk.scratch);
  for (int64_t row = 0; row < rowCount; ++row) rows[row] = ((row - row % kMr) * ks.size()) + (row % kMr);
  for (int64_t k = 0; k < ks.size(); ++k) columns[k] = k * kMr;
  return {packedA_.in(chunk.scratch), rows, columns};
}

template <class Real>
Panels Gemm<Real>::blockOfB(const Chunk& chunk, int64_t rowCount, Interval ks, Interval columns) const {
  // For more rows it pays to widen a narrow block once, and not in each tile.
  constexpr int64_t kFewRows = 8 * kMr;
  if (isPrepacked_) {
    Panels stored{prepackedBlock(chunk.b, ks.begin, columns).data(), nr_, ks.size() * nr_};
    if (isBNarrow()) stored.narrowType = typeOfB_;
    if constexpr (std::is_same_v<Real, float>) {
      if (isBNarrow() && rowCount > kFewRows) {
        widenPanels(stored.data, typeOfB_, ks.size() * roundUp(columns.size(), nr_), packedB_.in(chunk.scratch));
        return {packedB_.in(chunk.scratch), nr_, ks.size() * nr_};
      }
    }
    return stored;
  }
  const Matrices& b = problem_.b;
  const Real* start = chunk.b + b.batch[chunk.matrix] + b.columns[columns.begin];
  if (columns.end <= columnsInPlace_) return {start + b.rows[ks.begin], b.rows.step(), nr_};
  const std::span rows(bRows_.in(chunk.scratch), ks.size());
  b.rows.list(ks.begin, ks.size(), 0, rows.data());
  return packB(start, rows, columns.size(), b.columns.step(), packedB_.in(chunk.scratch));
}

template class Gemm<float>;
template class Gemm<double>;

}  // namespace dodiff::cpu
