#include "graph/support/fail.h"

#include <new>

namespace dodiff {

void failWith(fmt::string_view message, fmt::format_args args) { throw Error(fmt::vformat(message, args)); }

void rethrowFrom(std::string_view place) {
  try {
    throw;
  } catch (const Cancelled& error) {
    throw Cancelled(fmt::format("{}: {}", place, error.what()));
  } catch (const UnsupportedModel& error) {
    throw UnsupportedModel(fmt::format("{}: {}", place, error.what()), error.summary());
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  } catch (const std::bad_alloc&) {
    fail("{}: there is not enough memory", place);
  } catch (const std::length_error&) {
    fail("{}: there is not enough memory", place);
  }
}

}  // namespace dodiff
