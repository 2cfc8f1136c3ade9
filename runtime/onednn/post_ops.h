#pragma once

#include "runtime/epilogue/epilogue.h"
#include "runtime/onednn/primitive.h"

namespace dodiff::onednn {

/// An epilogue as oneDNN takes it. Its ReLU and bounds turn NaN into a number.
struct PostOps {
  /// A first addition of a vector along `biasAxis` becomes the primitive's bias.
  PostOps(const Epilogue& epilogue, size_t biasAxis);

  dnnl::primitive_attr attributes = baseAttributes();
  std::optional<Array> bias;
  /// The further inputs of the primitive, the bias among them.
  std::vector<Argument> arguments;
  /// False if an operand has a layout that oneDNN cannot read.
  bool isUsable = true;
};

/// The epilogue of a range of the result along one axis.
Epilogue sliced(Epilogue epilogue, size_t axis, Interval range);

}  // namespace dodiff::onednn
