#include "runtime/schedule/copy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include <fmt/ranges.h>

#include "graph/support/lists.h"
#include "graph/tensor/dispatch.h"
#include "runtime/schedule/chunks.h"

namespace dodiff {
namespace {

// The width of a transposed block, so that the source's cache lines stay in the L1 cache from row to row.
constexpr int64_t kTransposeSide = 32;
// Rows shorter than this are copied across, a column at a time.
constexpr int64_t kShortRow = 12;
// The elements that a strided row of a block may span, so that the next row finds their cache lines in the L1 cache. It
// has at least `kLeastStridedWidth` of its own.
constexpr int64_t kStridedSpan = 2048;
constexpr int64_t kLeastStridedWidth = 128;
// About how many elements a block has, and how many are worth a thread.
constexpr int64_t kBlockElements = 1 << 13;
constexpr int64_t kElementsPerThread = 1 << 15;

/// With a fixed number of parts, the compiler unrolls each row and keeps the pointers in registers.
template <class T, size_t kCount>
void interleaveParts(std::span<const std::byte* const> parts, int64_t count, T* __restrict target) {
  constexpr size_t kMostUnrolled = 8;
  if (parts.size() == kCount) {
    std::array<const T*, kCount> sources{};
    for (size_t part = 0; part < kCount; ++part) sources[part] = reinterpret_cast<const T*>(parts[part]);
    for (int64_t row = 0; row < count; ++row) {
#pragma GCC unroll 8
      for (size_t part = 0; part < kCount; ++part) target[(row * kCount) + part] = sources[part][row];
    }
  } else if constexpr (kCount < kMostUnrolled) {
    interleaveParts<T, kCount + 1>(parts, count, target);
  } else {
    for (int64_t row = 0; row < count; ++row) {
      for (const std::byte* part : parts) *target++ = reinterpret_cast<const T*>(part)[row];
    }
  }
}

struct Axis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// A cache-blocked copy. Two axes are cut into blocks: the columns, along which the target is contiguous, and the rows,
/// along which the source is if the copy transposes. Short columns change places with the rows. The other axes are
/// outer loops.
class BlockedCopy {
 public:
  explicit BlockedCopy(const StridedCopy& piece) : start_(piece.to.offset) {
    const std::vector<size_t> order = piece.to.order();
    std::array layouts = {piece.from.permuted(order), piece.to.permuted(order)};
    coalesce(layouts);
    const auto& [from, to] = layouts;
    for (size_t axis = 0; axis < to.rank(); ++axis)
      outer_.push_back({to.sizes[axis], from.strides[axis], to.strides[axis]});

    columns_ = take(outer_.end() - 1);
    const auto along = std::ranges::find(outer_, 1, &Axis::from);
    const bool transposes = std::abs(columns_.from) > 1 && along != outer_.end();
    if (!outer_.empty()) rows_ = take(transposes ? along : outer_.end() - 1);
    if (columns_.size < kShortRow && rows_.size > kShortRow) std::swap(rows_, columns_);
    const int64_t stride = std::max({std::abs(columns_.from), std::abs(columns_.to), int64_t{1}});
    const int64_t widest = stride == 1 ? kBlockElements : std::max(kStridedSpan / stride, kLeastStridedWidth);
    width_ = std::clamp<int64_t>(columns_.size, 1, transposes && rows_.size >= kShortRow ? kTransposeSide : widest);
    height_ = kBlockElements / width_;
    across_ = divideUp(columns_.size, width_);
    down_ = divideUp(rows_.size, height_);
    blocks_ = across_ * down_;
    for (const Axis& axis : outer_) blocks_ *= axis.size;
    elements_ = elementCount(to.sizes);
  }

  int64_t blocks() const { return blocks_; }
  int64_t elements() const { return elements_; }

  template <class T>
  void copyBlock(int64_t block, const T* source, T* target) const {
    target += start_;
    const int64_t left = block % across_ * width_;
    const int64_t top = block / across_ % down_ * height_;
    int64_t plane = block / across_ / down_;
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); plane /= axis->size, ++axis) {
      source += plane % axis->size * axis->from;
      target += plane % axis->size * axis->to;
    }
    const int64_t width = std::min(width_, columns_.size - left);
    if (rows_.size < kShortRow && rows_.to == 1 && columns_.from == 1 && columns_.to == rows_.size) {
      std::array<const std::byte*, kShortRow> parts{};
      for (int64_t row = 0; row < rows_.size; ++row)
        parts[row] = reinterpret_cast<const std::byte*>(source + (row * rows_.from) + left);
      return interleaveParts<T, 2>(std::span(parts).first(rows_.size), width, target + (left * columns_.to));
    }
    for (int64_t row = top; row < std::min(top + height_, rows_.size); ++row) {
      copyRow(source + (row * rows_.from) + (left * columns_.from), target + (row * rows_.to) + (left * columns_.to),
              width, columns_);
    }
  }

 private:
  Axis take(std::vector<Axis>::iterator position) {
    const Axis axis = *position;
    outer_.erase(position);
    return axis;
  }

  template <class T>
  static void copyRow(const T* source, T* target, int64_t count, Axis strides) {
    if (strides.from == 1 && strides.to == 1) {
      std::memcpy(target, source, static_cast<size_t>(count) * sizeof(T));
    } else {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) target[i * strides.to] = source[i * strides.from];
    }
  }

  int64_t start_;
  std::vector<Axis> outer_;
  Axis rows_;
  Axis columns_;
  int64_t width_;
  int64_t height_;
  int64_t across_;
  int64_t down_;
  int64_t blocks_;
  int64_t elements_;
};

/// Runs copies of equally many blocks in step. Where they interleave, as the columns of a matrix do, each cache line of
/// the target is then fetched once.
template <class T>
void copyInStep(std::span<const BlockedCopy> copies, std::byte* const* sources, std::byte* target, int maxThreads) {
  const int64_t blocks = copies[0].blocks();
  int64_t elements = 0;
  for (const BlockedCopy& copy : copies) elements += copy.elements();
  const int threads =
      threadsFor(elements, kElementsPerThread, static_cast<int>(std::clamp<int64_t>(blocks, 1, maxThreads)));
  parallelFor(threads, [&](int chunk) {
    const Interval mine = share(blocks, chunk, threads);
    for (int64_t block = mine.begin; block < mine.end; ++block) {
      for (size_t i = 0; i < copies.size(); ++i)
        copies[i].copyBlock(block, reinterpret_cast<const T*>(sources[i]), reinterpret_cast<T*>(target));
    }
  });
}

}  // namespace

void interleave(DType dtype, std::span<const std::byte* const> parts, int64_t count, std::byte* target) {
  dispatchWidth(dtype, [&]<class T>() { interleaveParts<T, 2>(parts, count, reinterpret_cast<T*>(target)); });
}

Kernel copyKernel(DType dtype, const std::vector<StridedCopy>& pieces, int threads) {
  const std::vector<BlockedCopy> copies = mapped(pieces, [&](const StridedCopy& piece) { return BlockedCopy(piece); });
  const Sizes starts = mapped(pieces, [](const StridedCopy& piece) { return piece.to.offset; });
  Layout first = pieces[0].from;
  first.offset = 0;
  const bool keepsFirst = sameAddresses(first, pieces[0].to);
  const auto launch = [dtype, copies, keepsFirst, threads](std::span<std::byte* const> operands, std::byte*) {
    dispatchWidth(dtype, [&]<class T>() {
      for (size_t first = keepsFirst && operands[0] == operands.back() ? 1 : 0, end = first; first < copies.size();
           first = end) {
        while (end < copies.size() && copies[end].blocks() == copies[first].blocks()) ++end;
        copyInStep<T>(std::span(copies).subspan(first, end - first), &operands[first], operands.back(), threads);
      }
    });
  };
  return {.implementation = "copy",
          .launch = launch,
          .appends = keepsFirst && first.permuted(first.order()).isRowMajor(),
          .signature = [starts] { return "copy " + toString(starts); }};
}

}  // namespace dodiff
