#pragma once

#include <stdexcept>

#include <dodiff/export.h>

namespace dodiff {

/// What dodiff throws. The message names the place, the facts and, where there is one, the way out.
class DODIFF_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace dodiff
