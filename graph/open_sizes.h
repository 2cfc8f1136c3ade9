#pragma once

#include "graph/support/scoped_value.h"

namespace dodiff {

/// While it lives, this thread's builders read even fixed sizes with `shape` ops, since the inputs may get others.
class OpenSizes {
 public:
  OpenSizes();

  /// Whether one lives on this thread.
  static bool areOpen();

 private:
  ScopedValue<bool> areOpen_;
};

}  // namespace dodiff
