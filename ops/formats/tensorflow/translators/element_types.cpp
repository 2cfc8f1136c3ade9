#include "ops/formats/tensorflow/translators/element_types.h"

#include <map>

#include "graph/support/fail.h"

namespace dodiff::tensorflow {
namespace {

const std::map<wire::DataType, DType>& elementTypes() {
  using enum DType;
  static const std::map<wire::DataType, DType> types = {
      {wire::DT_BOOL, boolean}, {wire::DT_INT8, i8},   {wire::DT_INT16, i16},     {wire::DT_INT32, i32},
      {wire::DT_INT64, i64},    {wire::DT_UINT8, u8},  {wire::DT_UINT16, u16},    {wire::DT_UINT32, u32},
      {wire::DT_UINT64, u64},   {wire::DT_HALF, f16},  {wire::DT_BFLOAT16, bf16}, {wire::DT_FLOAT, f32},
      {wire::DT_DOUBLE, f64},   {wire::DT_QINT8, i8},  {wire::DT_QUINT8, u8},     {wire::DT_QINT16, i16},
      {wire::DT_QUINT16, u16},  {wire::DT_QINT32, i32}};
  return types;
}

}  // namespace

bool isSupported(wire::DataType type) { return elementTypes().contains(type); }

DType elementType(wire::DataType type) {
  if (isSupported(type)) return elementTypes().at(type);
  fail("the element type {} is not supported",
       wire::DataType_IsValid(type) ? wire::DataType_Name(type) : std::to_string(type));
}

}  // namespace dodiff::tensorflow
