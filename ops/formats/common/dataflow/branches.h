#pragma once

#include <functional>

#include "graph/op_def.h"

namespace dodiff::dataflow {

/// The results of one of `count` sides. A bool picks side 1 if it holds, and else side 0. An integer is the number of
/// a side, and picks the last one if there is no such side.
Variables importSwitch(const SDVariable& selector, size_t count, const std::function<Variables(size_t)>& side);

}  // namespace dodiff::dataflow
