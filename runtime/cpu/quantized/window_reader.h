#pragma once

#include "ops/nn/convolution.h"

namespace dodiff::cpu {

/// Writes rows of the im2col matrix of byte images that have their channels last. A row has the taps of one window,
/// with the channels innermost.
class WindowReader {
 public:
  /// Where the rows go.
  struct Target {
    uint8_t* first;
    int64_t stride;
    /// What padding reads as.
    uint8_t zero;
  };

  explicit WindowReader(const Convolution& sizes);

  void read(const uint8_t* images, Interval rows, Target target) const;

 private:
  struct Axis {
    Slide slide;
    // What one step along it skips: of the image, of the windows, and of a row.
    int64_t imageBytes;
    int64_t windows;
    int64_t rowBytes;
  };

  /// For neighbours along the last axis, of which the first is `window` among those from `axis` on.
  void readLine(size_t axis, const uint8_t* image, int64_t window, int64_t count, Target target) const;

  std::vector<Axis> axes_;
  int64_t imageBytes_;
  int64_t windows_ = 1;
  /// The windows along the last axis that reach no padding.
  Interval whole_;
};

}  // namespace dodiff::cpu
