#pragma once

#include "ops/formats/onnx/export/site.h"

namespace dodiff::onnx_export {

struct Scan {
  SDVariable steps;
  Variables states;
  Variables sequences;
  bool reverse = false;
};

/// `body` takes the states and an item of each sequence, and gives the next states and the outputs.
/// Returns the last states and the stacked outputs.
Variables emitScan(const Site& n, const Scan& scan, const std::function<Variables(const Variables&)>& body);

}  // namespace dodiff::onnx_export
