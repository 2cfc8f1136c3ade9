#include "runtime/c_api/call.h"

#include <exception>

#include <fmt/format.h>

namespace dodiff::c_api {
namespace {

/// The exception owns the message, so reporting it allocates nothing.
thread_local std::exception_ptr lastException;
thread_local const char* lastMessage = "";

dodiff_status report(dodiff_status status, const char* message) {
  lastException = std::current_exception();
  lastMessage = message;
  return status;
}

}  // namespace

InvalidArgument::InvalidArgument(std::string_view argument, std::string_view fault)
    : Error(fmt::format("the argument {:?} {}", argument, fault)) {}

dodiff_status reportException() noexcept {
  try {
    throw;
  } catch (const InvalidArgument& error) {
    return report(DODIFF_INVALID_ARGUMENT, error.what());
  } catch (const UnsupportedModel& error) {
    return report(DODIFF_UNSUPPORTED, error.what());
  } catch (const Cancelled& error) {
    return report(DODIFF_CANCELLED, error.what());
  } catch (const std::exception& error) {
    return report(DODIFF_ERROR, error.what());
  } catch (...) {
    return report(DODIFF_ERROR, "a custom op has thrown something that is no std::exception");
  }
}

std::string textOf(const char* text, std::string_view argument) { return &required(text, argument); }

std::vector<std::string> textsOf(const char* const* texts, size_t count, std::string_view argument) {
  std::vector<std::string> list;
  for (const char* text : arrayOf(texts, count, argument)) {
    if (text == nullptr) throw InvalidArgument(argument, fmt::format("has a null at index {}", list.size()));
    list.emplace_back(text);
  }
  return list;
}

}  // namespace dodiff::c_api

const char* dodiff_version() { return DODIFF_VERSION; }
const char* dodiff_last_error() { return dodiff::c_api::lastMessage; }
