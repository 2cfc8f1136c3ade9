// Sampling and detection, and the Fourier transform.

#include "ops/formats/onnx/export/resize.h"
#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

/// Shows the data of `resample` and `unresample` as [batch, outer, taps, items, inner].
class TapView {
 public:
  explicit TapView(N n)
      : axis_(static_cast<int64_t>(normalizeAxis(n.attr<int64_t>("axis"), n[0].rank()))),
        data_(n[0]),
        indices_(n[1]),
        batch_(productOf(sizesOf(data_, 0, indices_.rank() - 2))),
        outer_(productOf(sizesOf(data_, indices_.rank() - 2, axis_))),
        inner_(productOf(sizesOf(data_, axis_ + 1))) {}

  SDVariable sizes(const Operand& taps, const Operand& items) const {
    return joinSizes({batch_, outer_, taps, items, inner_});
  }
  SDVariable data() const { return reshape(data_, sizes(1, sizeAt(data_, axis_))); }
  SDVariable indices() const { return broadcastTo(table(indices_), sizes(sizeAt(indices_, -2), sizeAt(indices_, -1))); }
  /// What each tap carries. One that reads nothing carries 0, whatever its weight.
  SDVariable weighted(const SDVariable& x, const SDVariable& weights) const {
    return weights ? x * table(where(indices_ < 0, 0, weights)) : x;
  }
  /// The taps in one line.
  SDVariable merged(const SDVariable& x) const { return reshape(x, sizes(1, sizeAt(x, 2) * sizeAt(x, 3))); }
  SDVariable restored(const SDVariable& x, const SDVariable& items) const {
    return reshape(x, joinSizes({sizesOf(data_, 0, axis_), items, sizesOf(data_, axis_ + 1)}));
  }

 private:
  SDVariable table(const SDVariable& x) const { return reshape(x, joinSizes({batch_, 1, sizesOf(indices_, -2), 1})); }

  int64_t axis_;
  SDVariable data_;
  SDVariable indices_;
  SDVariable batch_;
  SDVariable outer_;
  SDVariable inner_;
};

// In these two, the axis has one more item, where the index -1 leads.

SDVariable resampled(N n) {
  const TapView view(n);
  const SDVariable indices = view.indices();
  const SDVariable picked = gatherElements(nn::pad(view.data(), {0}, {1}, {.axes = {3}}), view.merged(indices), 3);
  return view.restored(sum(view.weighted(reshape(picked, shape(indices)), n.optional(2)), {2}), sizeAt(n[1], -1));
}

SDVariable unresampled(N n) {
  const TapView view(n);
  const SDVariable indices = view.indices();
  const SDVariable length = asList(n[2]);
  const SDVariable shares = broadcastTo(view.weighted(view.data(), n.optional(3)), shape(indices));
  const SDVariable zeros = fill(view.sizes(1, length + 1), n.dtype(), 0);
  const SDVariable sums = scatterElements(zeros, view.merged(indices), view.merged(shares), 3, ScatterMode::add);
  return view.restored(stridedSlice(sums, {0}, {-1}, {1}, {3}), length);
}

SDVariable suppression(N n) {
  const auto number = [&](size_t i, DType dtype) {
    return i < n.inputCount() ? reshape(castTo(n[i], dtype), {1}) : SDVariable();
  };
  return n.emit("NonMaxSuppression", {n[0], n[1], number(2, DType::i64), number(3, DType::f32), number(4, DType::f32)},
                {{"center_point_box", n.attr<bool>("centred")}});
}

/// ONNX counts the axis of the two parts among the axes, and scales its inverse. ONNX Runtime needs a batch axis.
SDVariable fourierTransform(N n) {
  const SDVariable axis = floorMod(asList(n[1]), size(shape(n[0])) - 1);
  const auto fitted = [&](const SDVariable& x, const SDVariable& length) {
    return nn::pad(x, {0}, asList(length) - gather(shape(x), axis), {.axes = axis});
  };
  const Type type{n.dtype(), n[0].hasRank() ? std::optional(unknownShape(n[0].rank() + 1)) : std::nullopt};
  const Variables operands = {expandDims(fitted(n[0], n[2]), {0}), {}, integerBeside(axis, axis + 1)};
  const SDVariable sums = squeeze(n.emit({type}, "DFT", operands, n.attributes())[0], {0});
  return fitted(n.attr<bool>("inverse") ? sums * castTo(integerBeside(axis, n[2]), n.dtype()) : sums, n[3]);
}

}  // namespace

void addImage(Rows& rows) {
  rows.add("resize", kWideFloats, resized);
  rows.add("unresize", kWideFloats, unresized);
  rows.add("resample", kWideFloats, resampled);
  rows.add("unresample", kWideFloats, unresampled);
  rows.add("non_max_suppression", DType::f32, suppression);
  rows.add("dft", kWideFloats, fourierTransform);
}

}  // namespace dodiff::onnx_export
