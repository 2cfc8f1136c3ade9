#pragma once

#include <vector>

#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/simd/isa.h"
#include "runtime/cpu/window/window_kernels.h"
#include "runtime/epilogue/epilogue.h"

namespace dodiff::cpu {

/// Cuts the results of a window over a batch of images into runs, and shares these among threads.
template <class Real>
class WindowWalk {
 public:
  WindowWalk(int64_t batch, int64_t channels, const Window& window, int maxThreads);

  int threads() const { return grid_.threads; }

  /// Calls `action(run)`, which writes the run's results.
  void forEachRun(const auto& action) const {
    parallelFor(grid_.threads, [&](int chunk) { forEachRunOf(chunk, action); });
  }

  /// The same for one of `threads()` chunks.
  void forEachRunOf(int chunk, const auto& action) const {
    const int64_t perImage = std::ssize(stretches_);
    const Interval mine = grid_.rowsOf(chunk, batch_ * perImage);
    const Interval channels = grid_.columnsOf(chunk, channels_, nr<Real>());
    for (int64_t i = mine.begin; i < mine.end; ++i) action(runOf(i / perImage, stretches_[i % perImage], channels));
  }

  /// Calls `action(run, results)`, which writes the run's results with their post-ops, and then the epilogue's loop.
  void fill(const Destination& destination, const auto& action) const {
    const DenormalMode<Real> denormals;
    parallelFor(grid_.threads, [&](int chunk) {
      // Each run can pass through the memory of the chunk's first, where that is still in the cache.
      std::optional<int64_t> first;
      forEachRunOf(chunk, [&](const WindowRun& run) {
        if (!first) first = run.result;
        Destination own = destination;
        if (own.isResultScratch) own.result = own.resultAs<Real>() - (run.result - *first);
        action(run, own.resultAs<Real>());
        const int64_t firstRow = run.result / run.channelCount;
        own.finishBlock({firstRow, firstRow + run.count}, run.channels, chunk);
      });
    });
  }

  /// For an action that adds to the run's windows in `totals`, which start from zero.
  void accumulate(Real* totals, const auto& action) const {
    parallelFor(grid_.threads, [&](int chunk) {
      // Windows overlap, so a chunk has whole images, or some of their channels.
      const int64_t slices = divideUp(grid_.threads, batch_);
      const Interval mine = share(batch_ * slices, chunk, grid_.threads);
      for (int64_t i = mine.begin; i < mine.end; ++i) {
        const Interval channels = share(channels_, i % slices, slices, kPerLine<Real>);
        clear(totals, i / slices, channels);
        for (const Stretch& stretch : stretches_) action(runOf(i / slices, stretch, channels));
      }
    });
  }

 private:
  /// A run within one image. It counts positions and results.
  struct Stretch {
    int64_t position;
    int64_t result;
    int64_t count;
    size_t pattern;
  };

  void addAxis(const Slide& slide);
  WindowRun runOf(int64_t image, const Stretch& stretch, Interval channels) const;
  void clear(Real* totals, int64_t image, Interval channels) const;

  int64_t batch_;
  int64_t channels_;
  int64_t positions_ = 1;
  int64_t results_ = 1;
  int64_t stride_ = 1;
  /// The same as that of a GEMM which writes the image, so that each thread finds its share in its own cache.
  Grid grid_;
  std::vector<Stretch> stretches_ = {{0, 0, 1, 0}};
  std::vector<std::vector<Tap>> patterns_ = {{{0, 0}}};
};

}  // namespace dodiff::cpu
