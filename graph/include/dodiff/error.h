#pragma once

#include <stdexcept>

#include <dodiff/export.h>

namespace dodiff {

/// What dodiff throws. The message names the place, the facts and, where there is one, the way out.
class DODIFF_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// What work throws when a `CancelScope` ends it.
class DODIFF_API Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace dodiff
