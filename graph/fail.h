#pragma once

#include <utility>

#include <fmt/format.h>

#include <dodiff/error.h>

namespace dodiff {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// Runs `action`. An Error that leaves it gains the prefix that `place()` returns, so messages gather context.
template <class Place, class Action>
decltype(auto) withContext(const Place& place, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("{}: {}", place(), error.what());
  }
}

}  // namespace dodiff
