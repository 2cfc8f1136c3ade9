#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include <dodiff/export.h>

namespace dodiff {

/// The type of a tensor's elements. f16 and bf16 are stored as such and computed in f32.
enum class DType : uint8_t { boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64 };

/// An IEEE 754 half-precision number. Conversion rounds to the nearest value, ties to even.
struct DODIFF_API Float16 {
  Float16() = default;
  explicit Float16(double value);
  explicit operator float() const;
  uint16_t bits = 0;
};

/// The upper half of a float. Conversion rounds to float, then to the nearest value, ties to even.
struct DODIFF_API BFloat16 {
  BFloat16() = default;
  explicit BFloat16(double value);
  explicit operator float() const;
  uint16_t bits = 0;
};

/// A C++ type that a tensor can hold.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::same_as<T, Float16> || std::same_as<T, BFloat16>;

template <Element T>
constexpr DType dtypeOf() {
  using enum DType;
  if constexpr (std::same_as<T, bool>) return boolean;
  if constexpr (std::same_as<T, Float16>) return f16;
  if constexpr (std::same_as<T, BFloat16>) return bf16;
  if constexpr (std::floating_point<T>) return sizeof(T) == 4 ? f32 : f64;
  if constexpr (std::is_signed_v<T>) return sizeof(T) == 1 ? i8 : sizeof(T) == 2 ? i16 : sizeof(T) == 4 ? i32 : i64;
  return sizeof(T) == 1 ? u8 : sizeof(T) == 2 ? u16 : sizeof(T) == 4 ? u32 : u64;
}

constexpr bool isFloat(DType dtype) { return dtype >= DType::f16 && dtype <= DType::f64; }
constexpr bool isInteger(DType dtype) { return dtype >= DType::i8 && dtype <= DType::u64; }

/// Bytes in one element.
DODIFF_API size_t byteSize(DType dtype);

/// "bool", "i8", ..., "f64".
DODIFF_API std::string_view toString(DType dtype);

/// The inverse of `toString`. Throws for any other text.
DODIFF_API DType parseDType(std::string_view name);

}  // namespace dodiff
