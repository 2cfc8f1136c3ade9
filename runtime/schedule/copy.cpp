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
// About how many elements a block has, and how many are worth a thread.
constexpr int64_t kBlockElements = 1 << 13;
constexpr int64_t kElementsPerThread = 1 << 15;

struct Axis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// A cache-blocked copy. Two axes are cut into blocks: the columns, along which the target is contiguous, and the rows,
/// along which the source is if the copy transposes. The other axes are outer loops.
class BlockedCopy {
 public:
  BlockedCopy(const StridedCopy& piece, int threads) : start_(piece.to.offset) {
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
    width_ = std::clamp<int64_t>(columns_.size, 1, transposes ? kTransposeSide : kBlockElements);
    height_ = kBlockElements / width_;
    across_ = divideUp(columns_.size, width_);
    down_ = divideUp(rows_.size, height_);
    blocks_ = across_ * down_;
    for (const Axis& axis : outer_) blocks_ *= axis.size;
    threads_ = threadsFor(elementCount(to.sizes), kElementsPerThread, threads);
  }

  template <class T>
  void run(const T* source, T* target) const {
    parallelFor(threads_, [&](int chunk) {
      const Interval mine = share(blocks_, chunk, threads_);
      for (int64_t block = mine.begin; block < mine.end; ++block) copyBlock(block, source, target + start_);
    });
  }

 private:
  Axis take(std::vector<Axis>::iterator position) {
    const Axis axis = *position;
    outer_.erase(position);
    return axis;
  }

  template <class T>
  void copyBlock(int64_t block, const T* source, T* target) const {
    const int64_t left = block % across_ * width_;
    const int64_t top = block / across_ % down_ * height_;
    int64_t plane = block / across_ / down_;
    for (auto axis = outer_.rbegin(); axis != outer_.rend(); plane /= axis->size, ++axis) {
      source += plane % axis->size * axis->from;
      target += plane % axis->size * axis->to;
    }
    const int64_t width = std::min(width_, columns_.size - left);
    for (int64_t row = top; row < std::min(top + height_, rows_.size); ++row) {
      copyRow(source + (row * rows_.from) + (left * columns_.from), target + (row * rows_.to) + (left * columns_.to),
              width, columns_);
    }
  }

  template <class T>
  static void copyRow(const T* source, T* target, int64_t count, Axis strides) {
    if (strides.from == 1 && strides.to == 1) {
      std::memcpy(target, source, static_cast<size_t>(count) * sizeof(T));
    } else {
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
  int threads_;
};

}  // namespace

Kernel copyKernel(DType dtype, const std::vector<StridedCopy>& pieces, int threads) {
  const std::vector<BlockedCopy> copies =
      mapped(pieces, [&](const StridedCopy& piece) { return BlockedCopy(piece, threads); });
  const Sizes starts = mapped(pieces, [](const StridedCopy& piece) { return piece.to.offset; });
  Layout first = pieces[0].from;
  first.offset = 0;
  const bool keepsFirst = sameAddresses(first, pieces[0].to);
  const auto launch = [dtype, copies, keepsFirst](std::span<std::byte* const> operands, std::byte*) {
    dispatchWidth(dtype, [&]<class T>() {
      for (size_t i = keepsFirst && operands[0] == operands.back() ? 1 : 0; i < copies.size(); ++i) {
        copies[i].run(reinterpret_cast<const T*>(operands[i]), reinterpret_cast<T*>(operands.back()));
      }
    });
  };
  return {.implementation = "copy",
          .launch = launch,
          .appends = keepsFirst && first.permuted(first.order()).isRowMajor(),
          .signature = [starts] { return "copy " + toString(starts); }};
}

}  // namespace dodiff
