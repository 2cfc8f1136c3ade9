#pragma once

#include "ops/formats/onnx/export/site.h"

namespace dodiff::onnx_export {

/// The window of a convolution or a pooling, for sizes that may be free. Its lists have an item for each spatial axis.
struct Sliding {
  /// Over images of that rank and of these spatial sizes. Without those, `results` decides them, as in `cnn::deconv`.
  Sliding(const NodeContext& c, int64_t rank, const SDVariable& kernelSizes, SDVariable imageSizes,
          SDVariable resultSizes = {});

  int64_t axes() const { return std::ssize(strides); }
  /// How far the last window reaches beyond the image. It is negative if that ends inside.
  SDVariable reach() const;
  /// ONNX's attribute `pads`, if they are fixed and none is negative.
  std::optional<Sizes> fixedPads() const;
  /// Adds the padding to images.
  SDVariable padded(const SDVariable& x, const Operand& value) const;

  /// Where the taps lie along one axis, shaped to broadcast to [kernel..., results...].
  SDVariable tapsAlong(int64_t axis) const;
  /// Their row-major positions in one channel, as [kernel..., results...]. -1 stands for the padding.
  SDVariable taps() const;
  /// What they read, as [batch, channels, kernel..., results...].
  SDVariable unfolded(const SDVariable& x, const Operand& padding) const;
  /// The transpose of that.
  SDVariable folded(const SDVariable& patches) const;

  Sizes strides;
  Sizes dilations;
  SDVariable kernel;
  SDVariable image;
  SDVariable results;
  SDVariable before;
  SDVariable after;

 private:
  SDVariable span() const;
};

}  // namespace dodiff::onnx_export
