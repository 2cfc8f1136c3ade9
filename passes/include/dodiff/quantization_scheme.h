#pragma once

#include <cstdint>

namespace dodiff {

enum class Quantization : uint8_t {
  int8Weights,  ///< Weights in blocks of 8 bits. Activations stay floats.
  int4Weights,  ///< The same with 4 bits, but convolutions get 8.
  dynamicInt8,  ///< 8-bit weights, times activations that each call quantizes by their range.
  staticInt8,   ///< 8-bit weights, times activations that are quantized by the ranges that they have on the data.
};

}  // namespace dodiff
