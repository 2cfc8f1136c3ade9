#pragma once

// What the tests of the C interface share.

#include <vector>

#include <dodiff/c_api.h>
#include <dodiff/dodiff.h>

#include "tests/support/files.h"
#include "tests/support/matchers.h"

/// Checks the status of a call, and that its message contains the text.
#define CHECK_STATUS(call, status, text) \
  CHECK((call) == (status));             \
  CHECK_THAT(dodiff_last_error(), Catch::Matchers::ContainsSubstring(text))

namespace dodiff::test {

inline void succeed(dodiff_status status) {
  INFO(dodiff_last_error());
  REQUIRE(status == DODIFF_OK);
}

/// Makes handles, and releases them at the end of the test.
class CHandles {
 public:
  CHandles() = default;
  CHandles(const CHandles&) = delete;
  CHandles& operator=(const CHandles&) = delete;
  ~CHandles() {
    for (void* handle : handles_) dodiff_release(handle);
  }

  template <class T>
  T* keep(T* handle) {
    handles_.push_back(handle);
    return handle;
  }

  /// Calls a function whose last argument gets a handle.
  template <class T, class Function, class... Arguments>
  T* make(Function function, Arguments... arguments) {
    T* handle = nullptr;
    succeed(function(arguments..., &handle));
    return keep(handle);
  }

  dodiff_model* load(const SameDiff& graph) {
    graph.save(folder / "model.ddg");
    return make<dodiff_model>(dodiff_model_load, (folder / "model.ddg").c_str(), nullptr);
  }
  dodiff_executable* compile(const dodiff_model* model) {
    return make<dodiff_executable>(dodiff_executable_create, model, nullptr, 0);
  }
  dodiff_tensor* wrap(std::span<float> values, const Sizes& sizes) {
    dodiff_type type{DODIFF_F32, static_cast<int32_t>(sizes.size())};
    std::ranges::copy(sizes, type.sizes);
    return make<dodiff_tensor>(dodiff_tensor_wrap, &type, values.data(), values.size_bytes());
  }

  ScratchFolder folder;

 private:
  std::vector<void*> handles_;
};

inline std::vector<float> valuesOf(const dodiff_tensor* tensor) {
  dodiff_type type{};
  void* data = nullptr;
  succeed(dodiff_tensor_view(tensor, &type, &data));
  REQUIRE(type.element == DODIFF_F32);
  const int64_t count = std::accumulate(type.sizes, type.sizes + type.rank, int64_t{1}, std::multiplies());
  return {static_cast<float*>(data), static_cast<float*>(data) + count};
}

}  // namespace dodiff::test
