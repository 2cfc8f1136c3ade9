#pragma once

#include "runtime/onednn/primitive.h"

namespace dodiff::onednn {

dnnl::reorder::primitive_desc reorderOf(const Descriptor& from, const Descriptor& to);

/// Emits the copy of an array from the layout `from` into one that a primitive asked for. Only such a primitive can
/// read the result.
Array reordered(FragmentBuilder& builder, const Array& array, const Descriptor& from, const Descriptor& to);

}  // namespace dodiff::onednn
