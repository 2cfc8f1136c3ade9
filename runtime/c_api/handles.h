#pragma once

// The objects behind the C interface's handles.

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>

#include <dodiff/limits.h>
#include <dodiff/samediff.h>

#include "runtime/c_api/call.h"

namespace dodiff::c_api {

/// The first member of each handle, since a caller in another language has no compiler to tell them apart. The numbers
/// are unlikely to stand at any other address.
enum class Kind : uint32_t { cancel = 0xd0d1ff00, tensor, model, executable, session };  // NOLINT(*-enum-initial-value)

template <Kind Own>
struct Handle {
  static constexpr Kind kKind = Own;
  Kind kind = kKind;
};

void checkKind(const void* handle, Kind expected, std::string_view argument);

/// Throws InvalidArgument if the handle is null or of another kind.
template <class T>
T& checked(T* handle, std::string_view argument) {
  checkKind(handle, T::kKind, argument);
  return *handle;
}

/// Cancels the calling thread's work while it lives, as a handle says. That may be null.
class Cancellable {
 public:
  explicit Cancellable(const dodiff_cancel* cancel);

 private:
  std::optional<CancelScope> onRequest_;
  std::optional<CancelScope> onTimeout_;
};

}  // namespace dodiff::c_api

struct dodiff_cancel : dodiff::c_api::Handle<dodiff::c_api::Kind::cancel> {
  mutable std::stop_source source;
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
  /// 0 for none.
  std::chrono::duration<double> timeout{};
};

/// Unlike a Tensor, it never moves its elements, since the caller may hold their address.
struct dodiff_tensor : dodiff::c_api::Handle<dodiff::c_api::Kind::tensor> {
  /// It borrows the elements.
  dodiff::Tensor view;
  /// Keeps them alive, unless the caller does.
  std::shared_ptr<const void> owner;
  bool isReadOnly = false;
};

struct dodiff_model : dodiff::c_api::Handle<dodiff::c_api::Kind::model> {
  dodiff::SameDiff graph;
  dodiff::CompileOptions options;
  /// Each list of names that has been handed out, with the pointers into it.
  mutable std::map<std::vector<std::string>, std::vector<const char*>> nameLists;
  mutable std::mutex nameListsMutex;
};

struct dodiff_executable : dodiff::c_api::Handle<dodiff::c_api::Kind::executable> {
  dodiff::Executable compiled;
  /// The model's inputs that the outputs do not need.
  std::vector<std::string> ignoredInputs;
};

struct dodiff_session : dodiff::c_api::Handle<dodiff::c_api::Kind::session> {
  dodiff::Session series;
  std::vector<std::string> outputNames;
  /// For each output, the state that it is carried to, if any.
  std::vector<std::optional<std::string>> stateOfOutput;
};
