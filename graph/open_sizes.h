#pragma once

#include "graph/support/scoped_value.h"

namespace dodiff {

/// While it lives, this thread's builders read even fixed sizes with `shape` ops, since the inputs will get others.
class OpenSizes {
 public:
  OpenSizes();

 private:
  ScopedValue<bool> areOpen_;
};

}  // namespace dodiff
