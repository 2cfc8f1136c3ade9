#pragma once

#include <string>
#include <utility>

#include <fmt/format.h>

#include <dodiff/error.h>

namespace dodiff {

[[noreturn]] void failWith(fmt::string_view message, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  failWith(message.get(), fmt::make_format_args(args...));
}

/// For a handler. An Error, or a lack of memory, goes on as an Error that begins with `place`; all else as it is.
[[noreturn]] void rethrowFrom(std::string_view place);

/// Runs `action`. An Error that leaves it gains the prefix that `place()` returns, so messages gather context.
template <class Place, class Action>
decltype(auto) withContext(const Place& place, const Action& action) {
  try {
    return action();
  } catch (const std::exception&) {
    rethrowFrom(place());
  }
}

}  // namespace dodiff
