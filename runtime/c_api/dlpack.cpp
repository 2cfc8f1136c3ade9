#include <algorithm>

#include <dlpack/dlpack.h>
#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "graph/tensor/layout.h"
#include "graph/tensor/limits.h"
#include "runtime/c_api/handles.h"

namespace dodiff::c_api {
namespace {

DLDataType toDlpack(DType dtype) {
  DLDataTypeCode code = isFloat(dtype) ? kDLFloat : dtype >= DType::u8 ? kDLUInt : kDLInt;
  if (dtype == DType::boolean) code = kDLBool;
  if (dtype == DType::bf16) code = kDLBfloat;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * byteSize(dtype)), 1};
}

DType fromDlpack(DLDataType type) {
  for (auto number = static_cast<int>(DType::boolean); number <= static_cast<int>(DType::f64); ++number) {
    const DLDataType known = toDlpack(static_cast<DType>(number));
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) return static_cast<DType>(number);
  }
  fail("no element type is DLPack's code {} with {} bits and {} lanes", type.code, type.bits, type.lanes);
}

/// The stride of an axis of size 1 means nothing, and neither does any of an empty array.
void checkContiguous(const Sizes& sizes, std::span<const int64_t> strides) {
  if (std::ranges::count(sizes, 0) > 0) return;
  const Layout dense = Layout::rowMajor(sizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1 || strides[axis] == dense.strides[axis]) continue;
    fail("the array has the sizes {} and the strides {}; make it contiguous in row-major order", sizes, strides);
  }
}

Tensor viewOf(const DLManagedTensorVersioned& array) {
  // Nothing else of the struct is known for another version.
  if (array.version.major != DLPACK_MAJOR_VERSION)
    fail("the array is of DLPack {}, and not {}", array.version.major, DLPACK_MAJOR_VERSION);
  const DLTensor& from = array.dl_tensor;
  if (from.device.device_type != kDLCPU)
    fail("the array is on a device of DLPack's type {}; move it to the CPU", static_cast<int>(from.device.device_type));
  if (from.ndim < 0 || from.ndim > DODIFF_MAX_RANK) fail("the array has the rank {}", from.ndim);
  const DType dtype = fromDlpack(from.dtype);
  const std::span<const int64_t> shape = arrayOf(from.shape, from.ndim, "array->dl_tensor.shape");
  const Sizes sizes(shape.begin(), shape.end());
  const size_t bytes = checkedElementCount(sizes) * byteSize(dtype);
  if (from.strides != nullptr) checkContiguous(sizes, {from.strides, sizes.size()});
  if (bytes == 0) return Tensor::borrowMutableBytes(dtype, sizes, {});
  std::byte* const data = &required(static_cast<std::byte*>(from.data), "array->dl_tensor.data");
  return Tensor::borrowMutableBytes(dtype, sizes, {data + from.byte_offset, bytes});
}

/// Calls an array's deleter when it ends.
struct ImportedArray {
  ImportedArray() = default;
  ImportedArray(const ImportedArray&) = delete;
  ImportedArray& operator=(const ImportedArray&) = delete;
  ~ImportedArray() {
    if (array != nullptr && array->deleter != nullptr) array->deleter(array);
  }

  DLManagedTensorVersioned* array = nullptr;
};

/// An array with all that it points to.
struct ExportedArray {
  explicit ExportedArray(const dodiff_tensor& tensor) : owner(tensor.owner), sizes(tensor.view.shape()) {
    const Layout dense = Layout::rowMajor(sizes);
    strides.assign(dense.strides.begin(), dense.strides.end());
    array = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
             .manager_ctx = this,
             .deleter = [](DLManagedTensorVersioned* self) { delete static_cast<ExportedArray*>(self->manager_ctx); },
             .flags = tensor.isReadOnly ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
             .dl_tensor = {.data = const_cast<std::byte*>(tensor.view.bytes().data()),
                           .device = {kDLCPU, 0},
                           .ndim = static_cast<int32_t>(sizes.size()),
                           .dtype = toDlpack(tensor.view.dataType()),
                           .shape = sizes.data(),
                           .strides = strides.data()}};
  }

  std::shared_ptr<const void> owner;
  Sizes sizes;
  Sizes strides;
  DLManagedTensorVersioned array{};  // NOLINT(bugprone-invalid-enum-default-initialization)
};

}  // namespace
}  // namespace dodiff::c_api

using namespace dodiff::c_api;

dodiff_status dodiff_tensor_from_dlpack(DLManagedTensorVersioned* array, dodiff_tensor** tensor) {
  return guarded([&] {
    dodiff_tensor*& result = required(tensor, "tensor");
    const auto owner = std::make_shared<ImportedArray>();
    result = new dodiff_tensor{.view = viewOf(required(array, "array")),
                               .owner = owner,
                               .isReadOnly = (array->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0};
    // Only now, when nothing can fail any more.
    owner->array = array;
  });
}

dodiff_status dodiff_tensor_to_dlpack(const dodiff_tensor* tensor, DLManagedTensorVersioned** array) {
  return guarded([&] {
    DLManagedTensorVersioned*& result = required(array, "array");
    result = &(new ExportedArray(checked(tensor, "tensor")))->array;
  });
}
