#pragma once

// The innermost loops of ops that treat each channel by itself. Images have their channels last.

#include <span>

#include "ops/support/window.h"
#include "runtime/epilogue/post_op.h"

namespace dodiff::cpu {

/// A place of a window that lies inside the image.
struct Tap {
  /// In elements, from the window's start.
  int64_t offset;
  /// Which of the kernel's taps it is.
  int64_t index;
};

/// Neighbouring results whose windows have the same taps inside the image. Offsets count elements in the whole batch.
struct WindowRun {
  int64_t count;
  /// Where the first window starts, and the distance to the next.
  int64_t window;
  int64_t step;
  std::span<const Tap> taps;
  /// Where the first result lies, and which of its image's results it is.
  int64_t result;
  int64_t resultIndex;
  /// The image's channels, and those to work on.
  int64_t channelCount;
  Interval channels;
};

/// An image of integers, whose padding is their zero point.
struct ByteImage {
  const std::byte* bytes;
  bool isSigned;
  int zero;
};

/// The weights are [taps, channels].
template <class Real>
void convolveDepthwise(const WindowRun& run, const Real* image, const Real* weights, const PostOps& postOps,
                       Real* results);
/// The same for one channel and a step of 1, with vectors of neighbouring results. No post-op is `perColumn`.
template <class Real>
void convolveStencil(const WindowRun& run, const Real* image, const Real* weights, const PostOps& postOps,
                     Real* results);
void convolveDepthwiseBytes(const WindowRun& run, const ByteImage& image, const float* weights, const PostOps& postOps,
                            float* results);
template <class Real>
void maxPoolForward(const WindowRun& run, const Real* image, Real* results);
void maxPoolOfBytes(const WindowRun& run, const std::byte* image, bool areSigned, std::byte* results);
/// There is a weight for each result of an image.
template <class Real>
void avgPoolForward(const WindowRun& run, const Real* image, const Real* weights, Real* results);

// These add to `totals`, which are laid out as the image.
template <class Real>
void maxPoolBackward(const WindowRun& run, const Real* results, const Real* image, Real* totals);
template <class Real>
void avgPoolBackward(const WindowRun& run, const Real* results, const Real* weights, Real* totals);
template <class Real>
void depthwiseBackwardData(const WindowRun& run, const Real* results, const Real* weights, Real* totals);

/// Adds to `totals`, which are laid out as the weights.
template <class Real>
void depthwiseBackwardWeights(const WindowRun& run, const Real* image, const Real* results, Real* totals);

}  // namespace dodiff::cpu
