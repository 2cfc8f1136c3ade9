// A block of b stays in the second-level cache while the rows of a pass it, a tile at a time. So a is read where it
// lies, unless neighbours along its rows are far apart.

#include "runtime/cpu/gemm/gemm.h"

#include <fmt/format.h>

#include "graph/threads/denormals.h"

namespace dodiff::cpu {
namespace {

constexpr int64_t kMaxBlockDepth = 512;
/// Two blocks of b, the current and the next, fit in a second-level cache.
constexpr int64_t kBlockFloats = 1 << 15;
constexpr int64_t kMaxPartRows = 100 * kMr;
/// A matrix of this size stays in the first-level cache whatever its strides.
constexpr int64_t kSmallFloats = 1 << 12;

int64_t extentOf(const Offsets& offsets) { return offsets.count() * std::abs(offsets.step()); }

bool isReadableInPlace(const GemmProblem& product) {
  const Matrices& b = product.b;
  const bool isReused = product.a.rows.count() > kMr && extentOf(b.rows) > 2 * kSmallFloats;
  return b.rows.isLinear() && b.columns.isContiguous() && b.columns.count() % laneCount() == 0 && !isReused;
}

}  // namespace

double GemmProblem::flops() const {
  return 2.0 * static_cast<double>(a.batch.count() * a.rows.count()) *
         static_cast<double>(b.rows.count() * b.columns.count());
}

bool suitsTiles(int64_t columns, double flops) {
  constexpr double kFlopsOfACall = 2e4;
  return 2 * columns > laneCount() || flops < kFlopsOfACall;
}

Grid Grid::best(int64_t batch, int64_t rows, int64_t depth, int64_t columns, int maxThreads) {
  constexpr int64_t kRowsWorthOfReadingB = 8;
  constexpr int64_t kColumnsWorthOfReadingA = 8;
  const auto cost = [&](const Grid& grid) {
    const int64_t partRows = divideUp(rows, grid.down) + kRowsWorthOfReadingB;
    const int64_t partColumns = std::min(roundUp(divideUp(columns, grid.across), nr()), columns);
    return static_cast<double>(divideUp(batch * grid.parts(), grid.threads) * partRows) *
           static_cast<double>(partColumns + kColumnsWorthOfReadingA);
  };
  Grid best{threadsFor(cost({}) * static_cast<double>(depth) / static_cast<double>(laneCount()), maxThreads)};
  for (int64_t down = 1; down <= best.threads; ++down) {
    for (int64_t across = 1; down * across <= best.threads; ++across) {
      best = std::ranges::min(best, Grid{best.threads, down, across}, {}, cost);
    }
  }
  best.threads = static_cast<int>(std::min<int64_t>(best.threads, batch * best.parts()));
  return best;
}

/// One matrix of the batch, on one thread.
struct Gemm::Call {
  const float* a;
  const float* b;
  float* result;
  std::span<const Post> posts;
  std::byte* scratch;
  int64_t item;
};

Gemm::Gemm(GemmProblem product, int maxThreads)
    : problem_(std::move(product)),
      packsA_(std::abs(problem_.a.columns.step()) > kFloatsPerLine && extentOf(problem_.a.columns) > 2 * kSmallFloats &&
              columns() > nr_),
      source_(isReadableInPlace(problem_) ? Source::inPlace : Source::packedOnTheWay) {
  blockDepth_ = evenBlock(depth(), packsA_ ? kMaxBlockDepth / 2 : kMaxBlockDepth, kFloatsPerLine);
  blockColumns_ = std::max<int64_t>(kBlockFloats / blockDepth_ / nr_, 1) * nr_;
  grid_ = Grid::best(problem_.a.batch.count(), rows(), depth(), columns(), maxThreads);

  const int64_t partRows = std::min(roundUp(rows(), kMr), kMaxPartRows);
  aRows_ = {partRows, bytesPerThread_};
  resultRows_ = {partRows, bytesPerThread_};
  aColumns_ = {blockDepth_, bytesPerThread_};
  bRows_ = {blockDepth_, bytesPerThread_};
  tileRows_ = {packsA_ ? partRows : 0, bytesPerThread_};
  packedA_ = {packsA_ ? partRows * blockDepth_ : 0, bytesPerThread_};
  packedB_ = {blockDepth_ * std::min(blockColumns_, roundUp(columns(), nr_)), bytesPerThread_};
}

Array Gemm::prepare(ScheduleBuilder& builder, const Array& b) {
  const bool isSmall = source_ == Source::inPlace && extentOf(problem_.b.rows) <= kSmallFloats;
  if (!builder.isInvariant(b) || problem_.b.batch.count() > 1 || isSmall) return b;
  source_ = Source::packedBefore;
  const Array packed = builder.allocate(DType::f32, Layout::rowMajor({depth(), roundUp(columns(), nr_)}));
  const auto launch = [self = *this](std::span<std::byte* const> operands, std::byte*) {
    self.packAll(floats(operands[0]), floats(operands[1]));
  };
  const std::string signature =
      fmt::format("panels {}x{} {}{}", blockDepth_, nr_, problem_.b.rows.toString(), problem_.b.columns.toString());
  builder.emit({.implementation = "pack", .instantiate = stateless(launch), .signature = [=] { return signature; }},
               {b}, {packed});
  return packed;
}

void Gemm::packAll(const float* b, float* packed) const {
  const Matrices& places = problem_.b;
  Sizes starts(depth());
  places.rows.list(0, depth(), 0, starts.data());
  parallelFor(grid_.threads, [&](int chunk) {
    const Interval mine = share(columns(), chunk, grid_.threads, nr_);
    for (int64_t first = 0; first < depth(); first += blockDepth_) {
      const std::span block = std::span(starts).subspan(first, std::min(blockDepth_, depth() - first));
      packPanels(b + places.columns[mine.begin], block, mine.size(), places.columns.step(),
                 packed + (packedBlock(packed, first, mine).data() - packed));
    }
  });
}

/// The blocks of one depth lie together.
std::span<const float> Gemm::packedBlock(const float* packed, int64_t firstDepth, Interval columns) const {
  const int64_t blockDepth = std::min(blockDepth_, depth() - firstDepth);
  return {packed + (firstDepth * roundUp(this->columns(), nr_)) + (columns.begin * blockDepth),
          static_cast<size_t>(columns.size() * blockDepth)};
}

void Gemm::run(const float* a, const float* b, float* result, std::span<const Post> posts, std::byte* scratch) const {
  const FlushDenormals flush;
  parallelFor(problem_.a.batch.count() * grid_.parts(), grid_.threads, [&](int64_t part, int thread) {
    const Call call{a, b, result, posts, scratch + (thread * bytesPerThread_), part / grid_.parts()};
    forEachBlock(grid_.rowsOf(part, rows()), kMaxPartRows, kMr,
                 [&](Interval some) { multiplyPart(call, some, grid_.columnsOf(part, columns(), nr_)); });
  });
}

void Gemm::multiplyPart(const Call& call, Interval rows, Interval columns) const {
  const auto& [a, b, result] = problem_;
  a.rows.list(rows.begin, rows.size(), a.batch[call.item], aRows_.in(call.scratch));
  result.rows.list(rows.begin, rows.size(), result.batch[call.item], resultRows_.in(call.scratch));
  const auto columnsFrom = [&](int64_t first) { return Interval{first, std::min(first + blockColumns_, columns.end)}; };

  GemmBlock block{.rows = rows.size(), .result = call.result, .resultRows = resultRows_.in(call.scratch)};
  for (int64_t first = 0; first < depth(); first += blockDepth_) {
    const Interval depths{first, std::min(first + blockDepth_, depth())};
    block.depth = depths.size();
    block.a = blockOfA(call, rows.size(), depths);
    block.continues = first > 0;
    if (depths.end == depth()) block.posts = call.posts;
    for (Interval span = columnsFrom(columns.begin); span.size() > 0; span = columnsFrom(span.end)) {
      block.b = blockOfB(call, depths, span);
      block.firstColumn = span.begin;
      block.columns = span.size();
      if (source_ == Source::packedBefore) {
        block.upcoming = span.end < columns.end ? packedBlock(call.b, first, columnsFrom(span.end))
                                                : packedBlock(call.b, depths.end, columnsFrom(columns.begin));
      }
      multiply(block);
    }
  }
}

Indexed Gemm::blockOfA(const Call& call, int64_t rowCount, Interval depths) const {
  int64_t* columns = aColumns_.in(call.scratch);
  problem_.a.columns.list(depths.begin, depths.size(), 0, columns);
  const Indexed block{call.a, aRows_.in(call.scratch), columns};
  if (!packsA_) return block;

  packTiles(block, rowCount, depths.size(), packedA_.in(call.scratch));
  int64_t* rows = tileRows_.in(call.scratch);
  for (int64_t row = 0; row < rowCount; ++row) rows[row] = ((row - row % kMr) * depths.size()) + (row % kMr);
  for (int64_t k = 0; k < depths.size(); ++k) columns[k] = k * kMr;
  return {packedA_.in(call.scratch), rows, columns};
}

Panels Gemm::blockOfB(const Call& call, Interval depths, Interval columns) const {
  if (source_ == Source::packedBefore) {
    return {packedBlock(call.b, depths.begin, columns).data(), nr_, depths.size() * nr_};
  }
  const Matrices& b = problem_.b;
  const float* start = call.b + b.batch[call.item] + b.columns[columns.begin];
  if (source_ == Source::inPlace) return {start + b.rows[depths.begin], b.rows.step(), nr_};
  const std::span rows(bRows_.in(call.scratch), depths.size());
  b.rows.list(depths.begin, depths.size(), 0, rows.data());
  return packPanels(start, rows, columns.size(), b.columns.step(), packedB_.in(call.scratch));
}

}  // namespace dodiff::cpu
