// The C interface as it has been released. Programs are compiled against this, so lines are added here, and none is
// ever changed. A function whose type has changed fails to compile, and one that has gone fails to link.

#include <cstddef>
#include <set>
#include <type_traits>

#include <catch2/catch_test_macros.hpp>

#include <dodiff/c_api.h>

#include "tests/support/files.h"

namespace {

using Status = int32_t;
using Text = const char*;
using Texts = const char* const*;
using Cancel = const dodiff_cancel*;
using Inputs = const dodiff_named_tensor*;
using Outputs = dodiff_named_tensor*;

template <class Type>
std::string promised(const char* name, std::type_identity_t<Type>* function) {
  const auto* volatile address = reinterpret_cast<const void*>(function);
  return address != nullptr ? name : "";
}
#define PROMISED(function, ...) promised<__VA_ARGS__>(#function, function)

const std::set<std::string> kFunctions = {
    PROMISED(dodiff_version, Text()),
    PROMISED(dodiff_last_error, Text()),
    PROMISED(dodiff_release, Status(void*)),
    PROMISED(dodiff_cancel_create, Status(double, dodiff_cancel**)),
    PROMISED(dodiff_cancel_request, Status(Cancel)),
    PROMISED(dodiff_tensor_wrap, Status(const dodiff_type*, void*, size_t, dodiff_tensor**)),
    PROMISED(dodiff_tensor_view, Status(const dodiff_tensor*, dodiff_type*, void**)),
    PROMISED(dodiff_tensor_from_dlpack, Status(DLManagedTensorVersioned*, dodiff_tensor**)),
    PROMISED(dodiff_tensor_to_dlpack, Status(const dodiff_tensor*, DLManagedTensorVersioned**)),
    PROMISED(dodiff_model_load, Status(Text, Cancel, dodiff_model**)),
    PROMISED(dodiff_model_save, Status(const dodiff_model*, Text)),
    PROMISED(dodiff_model_names, Status(const dodiff_model*, int32_t, Texts*, size_t*)),
    PROMISED(dodiff_model_type, Status(const dodiff_model*, Text, dodiff_type*)),
    PROMISED(dodiff_model_get, Status(const dodiff_model*, Text, dodiff_tensor**)),
    PROMISED(dodiff_model_set, Status(dodiff_model*, Text, const dodiff_tensor*)),
    PROMISED(dodiff_model_set_option, Status(dodiff_model*, Text, int64_t)),
    PROMISED(dodiff_model_differentiate, Status(dodiff_model*, int32_t, Text, Texts, Texts, size_t)),
    PROMISED(dodiff_executable_create, Status(const dodiff_model*, Texts, size_t, dodiff_executable**)),
    PROMISED(dodiff_executable_run, Status(const dodiff_executable*, Inputs, size_t, Outputs, size_t, Cancel)),
    PROMISED(dodiff_session_create, Status(const dodiff_executable*, Texts, Texts, size_t, dodiff_session**)),
    PROMISED(dodiff_session_copy, Status(const dodiff_session*, dodiff_session**)),
    PROMISED(dodiff_session_run, Status(dodiff_session*, Inputs, size_t, Outputs, size_t, Cancel)),
    PROMISED(dodiff_session_truncate, Status(dodiff_session*, int64_t)),
    PROMISED(dodiff_model_set_loss, Status(dodiff_model*, Text)),
    PROMISED(dodiff_model_freeze, Status(dodiff_model*, Text, int32_t)),
    PROMISED(dodiff_model_configure_training, Status(dodiff_model*, Texts, Texts, size_t)),
    PROMISED(dodiff_model_fit, Status(dodiff_model*, Inputs, size_t, int64_t, Cancel, double*)),
    PROMISED(dodiff_model_fit_batch, Status(dodiff_model*, Inputs, size_t, Cancel, double*)),
    PROMISED(dodiff_model_save_checkpoint, Status(const dodiff_model*, Text)),
};

using Numbers = std::vector<size_t>;

}  // namespace

TEST_CASE("each function of the C interface is promised here") {
  const std::string header = dodiff::test::readFile(dodiff::test::sourceFolder() / "runtime/include/dodiff/c_api.h");
  std::set<std::string> declared;
  for (size_t at = 0; (at = header.find("\nDODIFF_API ", at)) != std::string::npos;) {
    at = header.find('(', at);
    const size_t start = header.rfind(' ', at) + 1;
    declared.insert(header.substr(start, at - start));
  }
  CHECK(declared == kFunctions);
}

TEST_CASE("the C interface keeps its constants and its structs") {
  CHECK(Numbers{DODIFF_OK, DODIFF_INVALID_ARGUMENT, DODIFF_ERROR, DODIFF_UNSUPPORTED, DODIFF_CANCELLED} ==
        Numbers{0, 1, 2, 3, 4});
  CHECK(Numbers{DODIFF_BOOL, DODIFF_I8, DODIFF_I16, DODIFF_I32, DODIFF_I64, DODIFF_U8, DODIFF_U16, DODIFF_U32,
                DODIFF_U64, DODIFF_F16, DODIFF_BF16, DODIFF_F32,
                DODIFF_F64} == Numbers{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13});
  CHECK(Numbers{DODIFF_INPUTS, DODIFF_OUTPUTS, DODIFF_VARIABLES} == Numbers{1, 2, 3});
  CHECK(Numbers{DODIFF_GRADIENT, DODIFF_JACOBIAN, DODIFF_HESSIAN} == Numbers{1, 2, 3});
  CHECK(Numbers{offsetof(dodiff_type, element), offsetof(dodiff_type, rank), offsetof(dodiff_type, sizes),
                sizeof(dodiff_type), DODIFF_MAX_RANK} == Numbers{0, 4, 8, 264, 32});
  CHECK(Numbers{offsetof(dodiff_named_tensor, name), offsetof(dodiff_named_tensor, tensor),
                sizeof(dodiff_named_tensor)} == Numbers{0, 8, 16});
}
