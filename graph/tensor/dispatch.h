#pragma once

#include <cstdint>

#include <dodiff/dtype.h>

namespace dodiff {

/// A set of element types, for type rules and for choosing which instances of a kernel to compile.
enum class Kinds : uint8_t {
  boolean = 1,
  integer = 2,
  floating = 4,
  integerOrBoolean = integer | boolean,
  numeric = integer | floating,
  any = numeric | boolean,
};

constexpr bool contains(Kinds kinds, DType dtype) {
  const Kinds kind = isFloat(dtype) ? Kinds::floating : isInteger(dtype) ? Kinds::integer : Kinds::boolean;
  return (static_cast<unsigned>(kinds) & static_cast<unsigned>(kind)) != 0;
}

constexpr bool isHalf(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

[[noreturn]] void failOnDType(DType dtype);

/// Calls `action.operator()<T>()` with the C++ type of `dtype`. Halves are left out: ops compute them in f32.
template <Kinds kinds, class Action>
void dispatch(DType dtype, const Action& action) {
  if constexpr (contains(kinds, DType::f32)) {
    if (dtype == DType::f32) return action.template operator()<float>();
    if (dtype == DType::f64) return action.template operator()<double>();
  }
  if constexpr (contains(kinds, DType::i64)) {
    if (dtype == DType::i64) return action.template operator()<int64_t>();
    if (dtype == DType::i32) return action.template operator()<int32_t>();
    if (dtype == DType::i16) return action.template operator()<int16_t>();
    if (dtype == DType::i8) return action.template operator()<int8_t>();
    if (dtype == DType::u64) return action.template operator()<uint64_t>();
    if (dtype == DType::u32) return action.template operator()<uint32_t>();
    if (dtype == DType::u16) return action.template operator()<uint16_t>();
    if (dtype == DType::u8) return action.template operator()<uint8_t>();
  }
  if constexpr (contains(kinds, DType::boolean)) {
    if (dtype == DType::boolean) return action.template operator()<bool>();
  }
  failOnDType(dtype);
}

/// Like `dispatch`, for code that handles every type as it is stored.
template <class Action>
void dispatchStored(DType dtype, const Action& action) {
  if (dtype == DType::f16) return action.template operator()<Float16>();
  if (dtype == DType::bf16) return action.template operator()<BFloat16>();
  dispatch<Kinds::any>(dtype, action);
}

/// Calls `action` with the unsigned integer as wide as `dtype`, for code that only moves elements.
template <class Action>
void dispatchWidth(DType dtype, const Action& action) {
  switch (byteSize(dtype)) {
    case 1:
      return action.template operator()<uint8_t>();
    case 2:
      return action.template operator()<uint16_t>();
    case 4:
      return action.template operator()<uint32_t>();
    default:
      return action.template operator()<uint64_t>();
  }
}

}  // namespace dodiff
