#pragma once

#include "ops/formats/onnx/export/site.h"

namespace dodiff::onnx_export {

/// The result of a `conv` or `deconv` node in f32 or f16, with a bias for each channel unless that handle is empty.
SDVariable emitConv(const Site& n, const BuildContext& conv, const SDVariable& bias);
SDVariable emitDeconv(const Site& n, const BuildContext& deconv, const SDVariable& bias);

/// `op` is ConvInteger or QLinearConv, for an `integer_conv` node whose image has one zero point. The image comes
/// first.
SDVariable emitIntegerConv(const Site& n, const BuildContext& conv, const std::string& op, Variables operands);

/// The first result of a `standardize` node, scaled and shifted, as one LayerNormalization. Either handle may be empty.
/// The result is, if that op cannot do it.
SDVariable emitLayerNorm(const Site& n, const BuildContext& standardize, const SDVariable& scale,
                         const SDVariable& bias);

}  // namespace dodiff::onnx_export
