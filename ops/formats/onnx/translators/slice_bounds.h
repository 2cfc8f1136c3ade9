#pragma once

// A slice that goes backwards from before the first element is empty in Python and here. In ONNX it starts at that
// element. These convert the bounds, and add nothing to the graph where they are known to mean the same.

#include <dodiff/sdvariable.h>

namespace dodiff::onnx_ops {

struct SliceBounds {
  SDVariable begin;
  SDVariable end;
  SDVariable strides;
  /// An empty handle for the first axes.
  SDVariable axes;
};

/// The `begin` that takes from x here what these bounds take in ONNX.
SDVariable importedBegin(const SDVariable& x, const SliceBounds& bounds);
/// The `end` that takes from x in ONNX what these bounds, in i64, take here.
SDVariable exportedEnd(const SDVariable& x, const SliceBounds& bounds);

}  // namespace dodiff::onnx_ops
