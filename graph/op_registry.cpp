#include "graph/op_registry.h"

#include "graph/support/fail.h"

namespace dodiff {

void OpRegistry::add(std::initializer_list<const OpDef*> ops) {
  for (const OpDef* op : ops) {
    if (!op->inferTypes || !op->inferShapes) fail("the op {:?} needs inferTypes and inferShapes", op->name);
    if (!op->view && !op->eval && !op->decompose)
      fail("the op {:?} needs a view, an eval or a decomposition", op->name);
    if (!ops_.emplace(op->name, op).second) fail("an op named {:?} is already registered", op->name);
  }
}

const OpDef* OpRegistry::find(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : found->second;
}

}  // namespace dodiff
