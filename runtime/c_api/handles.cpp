#include "runtime/c_api/handles.h"

#include <array>
#include <cstring>

#include <fmt/format.h>

namespace dodiff::c_api {
namespace {

constexpr std::array kKindNames = {"dodiff_cancel", "dodiff_tensor", "dodiff_model", "dodiff_executable",
                                   "dodiff_session"};

size_t indexOf(Kind kind) { return static_cast<uint32_t>(kind) - static_cast<uint32_t>(Kind::cancel); }

Kind kindOf(const void* handle, std::string_view argument) {
  if (handle == nullptr) throw InvalidArgument(argument, "is null");
  Kind kind{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  std::memcpy(&kind, handle, sizeof(kind));
  if (indexOf(kind) >= kKindNames.size()) throw InvalidArgument(argument, "is no handle of dodiff's");
  return kind;
}

void release(void* handle) {
  switch (kindOf(handle, "handle")) {
    case Kind::cancel:
      return delete static_cast<dodiff_cancel*>(handle);
    case Kind::tensor:
      return delete static_cast<dodiff_tensor*>(handle);
    case Kind::model:
      return delete static_cast<dodiff_model*>(handle);
    case Kind::executable:
      return delete static_cast<dodiff_executable*>(handle);
    case Kind::session:
      return delete static_cast<dodiff_session*>(handle);
  }
}

}  // namespace

void checkKind(const void* handle, Kind expected, std::string_view argument) {
  const Kind kind = kindOf(handle, argument);
  if (kind == expected) return;
  throw InvalidArgument(argument,
                        fmt::format("is a {}, and not a {}", kKindNames[indexOf(kind)], kKindNames[indexOf(expected)]));
}

Cancellable::Cancellable(const dodiff_cancel* cancel) {
  if (cancel == nullptr) return;
  onRequest_.emplace(checked(cancel, "cancel").source.get_token()).check();
  if (cancel->timeout.count() > 0)
    onTimeout_.emplace(cancel->timeout - (std::chrono::steady_clock::now() - cancel->start)).check();
}

}  // namespace dodiff::c_api

using namespace dodiff::c_api;

dodiff_status dodiff_release(void* handle) {
  return handle == nullptr ? DODIFF_OK : guarded([&] { release(handle); });
}

dodiff_status dodiff_cancel_create(double seconds, dodiff_cancel** cancel) {
  return guarded([&] {
    dodiff_cancel*& result = required(cancel, "cancel");
    if (!(seconds >= 0)) throw InvalidArgument("seconds", fmt::format("is {}, and not at least 0", seconds));
    result = new dodiff_cancel{.timeout = std::chrono::duration<double>(seconds)};
  });
}

dodiff_status dodiff_cancel_request(const dodiff_cancel* cancel) {
  return guarded([&] { checked(cancel, "cancel").source.request_stop(); });
}
