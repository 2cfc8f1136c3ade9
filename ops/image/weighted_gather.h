#pragma once

// Weighted gather along an axis (the op `resample`) and its transpose, a weighted scatter-add (`unresample`). Resizing,
// grid sampling and ROI pooling are built on them. As in a filter, a *tap* is one index with its weight.

#include "graph/op_def.h"

namespace dodiff {

/// For each of `count` results, the elements that it sums and their weights. Both are [batch..., taps, count], where
/// the batch axes, if any, are the first ones of the data.
struct Taps {
  /// In place of an index: the tap adds nothing, whatever its weight.
  static constexpr int32_t kNone = -1;

  /// In i32, which fused loops can compute.
  SDVariable indices;
  /// An empty handle if all are 1.
  SDVariable weights;
};

/// result[..., p, ...] is the sum over k of weights[k, p] * x[..., indices[k, p], ...].
SDVariable resample(const SDVariable& x, int64_t axis, const Taps& taps);

/// Its transpose: adds each element of x, weighted, to the places that its taps name in an axis of `length` zeros.
SDVariable unresample(const SDVariable& x, int64_t axis, const Taps& taps, const SDVariable& length);

/// The same taps, but with one result for each tap, so that nothing is summed: [batch..., 1, taps * count].
Taps separated(const Taps& taps);

extern const OpDef kResample;
extern const OpDef kUnresample;

/// The loops of both ops, for packed data: [batch, outer, length, inner] on one side of the taps, and
/// [batch, outer, count, inner] on the other.
class Resampler {
 public:
  Resampler(const Sizes& data, size_t axis, const Sizes& table);

  /// `weights` may be null. These throw if an index is out of range.
  template <class T>
  void collect(const T* x, const int32_t* indices, const T* weights, T* result) const;
  template <class T>
  void spread(const T* x, const int32_t* indices, const T* weights, T* result) const;

 private:
  void check(const int32_t* indices) const;

  int64_t batch_;
  int64_t outer_;
  int64_t length_;
  int64_t inner_;
  int64_t taps_;
  int64_t count_;
};

}  // namespace dodiff
