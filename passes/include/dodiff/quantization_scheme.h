#pragma once

#include <cstdint>

namespace dodiff {

enum class Quantization : uint8_t {
  int8Weights,  ///< 8-bit weights, with a scale for each block, filter or embedding row. Activations stay floats.
  int4Weights,  ///< 4-bit weights, with a scale for each block. Convolutions get 8 bits.
  dynamicInt8,  ///< 8-bit weights, times activations that each call quantizes by their range.
  staticInt8,   ///< 8-bit weights, times activations that are quantized by the ranges that they have on the data.
};

}  // namespace dodiff
