#include <dlpack/dlpack.h>

#include "tests/runtime/c_api/support.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// A 2x1x2 array of another library, one element into its memory.
struct ForeignArray : CHandles {
  dodiff_status take() { return dodiff_tensor_from_dlpack(&array, &tensor); }

  std::vector<float> memory = {0, 1, 2, 3, 4};
  Sizes sizes = {2, 1, 2};
  Sizes strides = {2, 99, 1};
  int deletions = 0;
  DLManagedTensorVersioned array{
      .version = {1, 0},
      .manager_ctx = &deletions,
      .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      .dl_tensor = {memory.data(), {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, sizes.data(), strides.data(), sizeof(float)}};
  dodiff_tensor* tensor = nullptr;
};

}  // namespace

TEST_CASE_METHOD(ForeignArray, "an array passes through DLPack uncopied, and is deleted last", "[c-api]") {
  succeed(take());
  CHECK(valuesOf(tensor) == std::vector<float>{1, 2, 3, 4});
  DLManagedTensorVersioned* exported = nullptr;
  succeed(dodiff_tensor_to_dlpack(tensor, &exported));
  succeed(dodiff_release(tensor));
  const DLTensor& view = exported->dl_tensor;
  CHECK(static_cast<std::byte*>(view.data) + view.byte_offset == reinterpret_cast<std::byte*>(&memory[1]));
  CHECK(Sizes(view.shape, view.shape + view.ndim) == sizes);
  CHECK(Sizes{view.strides[0], view.strides[2]} == Sizes{2, 1});
  CHECK(exported->flags == 0);
  CHECK(deletions == 0);
  exported->deleter(exported);
  CHECK(deletions == 1);
}

TEST_CASE_METHOD(ForeignArray, "each element type has its DLPack code", "[c-api]") {
  const auto [element, code, bits] = GENERATE(table<int, DLDataTypeCode, int>({{DODIFF_BOOL, kDLBool, 8},
                                                                               {DODIFF_I8, kDLInt, 8},
                                                                               {DODIFF_I16, kDLInt, 16},
                                                                               {DODIFF_I32, kDLInt, 32},
                                                                               {DODIFF_I64, kDLInt, 64},
                                                                               {DODIFF_U8, kDLUInt, 8},
                                                                               {DODIFF_U16, kDLUInt, 16},
                                                                               {DODIFF_U32, kDLUInt, 32},
                                                                               {DODIFF_U64, kDLUInt, 64},
                                                                               {DODIFF_F16, kDLFloat, 16},
                                                                               {DODIFF_BF16, kDLBfloat, 16},
                                                                               {DODIFF_F32, kDLFloat, 32},
                                                                               {DODIFF_F64, kDLFloat, 64}}));
  dodiff_type type{element, 0};
  DLManagedTensorVersioned* exported = nullptr;
  succeed(dodiff_tensor_to_dlpack(make<dodiff_tensor>(dodiff_tensor_wrap, &type, memory.data(), bits / 8), &exported));
  CHECK(exported->dl_tensor.dtype.code == code);
  CHECK(int{exported->dl_tensor.dtype.bits} == bits);
  type = {};
  succeed(dodiff_tensor_view(make<dodiff_tensor>(dodiff_tensor_from_dlpack, exported), &type, nullptr));
  CHECK(type.element == element);
}

TEST_CASE_METHOD(ForeignArray, "a DLPack array may be empty, and may lack strides and a deleter", "[c-api]") {
  array.deleter = nullptr;
  array.dl_tensor.strides = nullptr;
  succeed(take());
  CHECK(valuesOf(keep(tensor)).size() == 4);
  sizes[0] = 0;
  array.dl_tensor.data = nullptr;
  succeed(take());
  CHECK(valuesOf(tensor).empty());
  succeed(dodiff_release(tensor));
}

TEST_CASE_METHOD(ForeignArray, "a read-only DLPack array stays so", "[c-api]") {
  array.flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  succeed(take());
  SameDiff sd;
  neg(sd.placeHolder("x", DType::f32, {2, 1, 2})).rename("y");
  const dodiff_named_tensor input{"x", tensor};
  dodiff_named_tensor output{"y", tensor};
  CHECK_STATUS(dodiff_executable_run(compile(load(sd)), &input, 1, &output, 1, nullptr), DODIFF_INVALID_ARGUMENT,
               "is read-only");
  DLManagedTensorVersioned* exported = nullptr;
  succeed(dodiff_tensor_to_dlpack(tensor, &exported));
  CHECK(exported->flags == DLPACK_FLAG_BITMASK_READ_ONLY);
  exported->deleter(exported);
  succeed(dodiff_release(tensor));
}

TEST_CASE_METHOD(ForeignArray, "a DLPack array that does not fit is refused, and stays its owner's", "[c-api]") {
  std::string cause;
  SECTION("transposed") { strides = {1, 1, 2}, cause = "make it contiguous"; }
  SECTION("on a GPU") { array.dl_tensor.device.device_type = kDLCUDA, cause = "move it to the CPU"; }
  SECTION("complex") { array.dl_tensor.dtype = {kDLComplex, 64, 1}, cause = "code 5 with 64 bits"; }
  SECTION("of vectors") { array.dl_tensor.dtype.lanes = 4, cause = "4 lanes"; }
  SECTION("of a later version") { array.version.major = 2, cause = "DLPack 2"; }
  SECTION("of a negative rank") { array.dl_tensor.ndim = -1, cause = "rank -1"; }
  SECTION("of a negative size") { sizes[0] = -2, cause = "-2"; }
  SECTION("misaligned") { array.dl_tensor.byte_offset = 1, cause = "not aligned"; }
  CHECK_STATUS(take(), DODIFF_ERROR, cause);
  CHECK(tensor == nullptr);
  CHECK(deletions == 0);
}
