#pragma once

#include <dodiff/samediff.h>

#include "graph/model/model.h"

namespace dodiff {

/// What `SameDiff::dump` returns.
std::string dumpModel(const Model& model, const DumpOptions& dump, const CompileOptions& compile);

}  // namespace dodiff
