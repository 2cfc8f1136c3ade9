#pragma once

// What each function of the C interface does first and last: check its arguments, and turn an exception into a status.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <dodiff/c_api.h>
#include <dodiff/error.h>

namespace dodiff::c_api {

class InvalidArgument : public Error {
 public:
  InvalidArgument(std::string_view argument, std::string_view fault);
};

/// For a handler. Keeps the exception for `dodiff_last_error`.
dodiff_status reportException() noexcept;

template <class Action>
dodiff_status guarded(const Action& action) noexcept {
  try {
    action();
    return DODIFF_OK;
  } catch (...) {
    return reportException();
  }
}

// These take the argument's name, and throw InvalidArgument for a null pointer.

template <class T>
T& required(T* pointer, std::string_view argument) {
  if (pointer == nullptr) throw InvalidArgument(argument, "is null");
  return *pointer;
}

template <class T>
std::span<T> arrayOf(T* items, size_t count, std::string_view argument) {
  return {count == 0 ? nullptr : &required(items, argument), count};
}

std::string textOf(const char* text, std::string_view argument);
std::vector<std::string> textsOf(const char* const* texts, size_t count, std::string_view argument);

}  // namespace dodiff::c_api
