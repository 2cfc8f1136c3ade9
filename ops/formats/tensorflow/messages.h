#pragma once

// Reads the parts of TensorFlow's nodes.

#include <string>

#include <dodiff/tensor.h>

#include "ops/formats/tensorflow/translators/element_types.h"
#include "proto/tensorflow_graph.pb.h"

namespace dodiff::tensorflow {

/// Such as `Conv2D "stem/conv"`, to begin a message.
std::string describe(const wire::Node& node);
bool isPlaceholder(const wire::Node& node);
bool isWhile(const wire::Node& node);

/// Null if there is none.
const wire::Attribute* findAttribute(const wire::Node& node, std::string_view name);
/// Throws if there is none.
const wire::Attribute& attributeOf(const wire::Node& node, std::string_view name);

Sizes sizesIn(const wire::Shape& shape);

/// The elements that the message lists one by one, as a vector. The last one, or else 0, stands for all further ones.
Tensor listedElements(const wire::Tensor& message);
/// Whether it is a Const that repeats an element so often that it is worth storing only as a weight.
bool isFilling(const wire::Node& node);

/// Reads the tensors of one file.
class TensorReader {
 public:
  /// Throws for that of a filling.
  Tensor read(const wire::Tensor& message);
  /// Also takes that of a filling.
  Tensor unpack(const wire::Tensor& message);

 private:
  /// What repeating the last element of a list has added.
  uint64_t unpackedBytes_ = 0;
};

}  // namespace dodiff::tensorflow
