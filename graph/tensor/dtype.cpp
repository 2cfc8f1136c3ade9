#include <array>
#include <bit>
#include <cmath>

#include <dodiff/dtype.h>

#include "graph/support/fail.h"
#include "graph/tensor/dispatch.h"

namespace dodiff {
namespace {

struct Description {
  std::string_view name;
  size_t bytes;
};

// In the order of DType.
constexpr std::array<Description, 13> kDescriptions = {{{"bool", 1},
                                                        {"i8", 1},
                                                        {"i16", 2},
                                                        {"i32", 4},
                                                        {"i64", 8},
                                                        {"u8", 1},
                                                        {"u16", 2},
                                                        {"u32", 4},
                                                        {"u64", 8},
                                                        {"f16", 2},
                                                        {"bf16", 2},
                                                        {"f32", 4},
                                                        {"f64", 8}}};

const Description& descriptionOf(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  if (index >= kDescriptions.size()) fail("there is no element type with the number {}", index);
  return kDescriptions[index];
}

uint16_t roundToUpperHalf(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return static_cast<uint16_t>((bits >> 16) | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

}  // namespace

Float16::Float16(double value) : bits(std::bit_cast<uint16_t>(static_cast<_Float16>(value))) {}
Float16::operator float() const { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

BFloat16::BFloat16(double value) : bits(roundToUpperHalf(static_cast<float>(value))) {}
BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

size_t byteSize(DType dtype) { return descriptionOf(dtype).bytes; }

std::string_view toString(DType dtype) { return descriptionOf(dtype).name; }

DType parseDType(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i);
  }
  fail("{:?} is not an element type; use bool, i8 to i64, u8 to u64, f16, bf16, f32 or f64", name);
}

void failOnDType(DType dtype) { fail("elements of type {} are not supported here", toString(dtype)); }

}  // namespace dodiff
