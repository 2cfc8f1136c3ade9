#pragma once

#include <dodiff/executable.h>

#include "runtime/onednn/primitive.h"

namespace dodiff::onednn {

/// The leading post-ops that oneDNN may apply. Its `max` and `min` lose NaN, so they end the list under `strictNan`.
std::span<const PostOp> allowedPostOps(const EpilogueOps& ops, const CompileOptions& options);

/// Whether the first post-op adds a vector, which a primitive takes as its bias.
bool startsWithBias(std::span<const PostOp> postOps);

/// The attributes of a primitive that applies the post-ops, but for the bias, to `result`. Its columns are axis 1.
dnnl::primitive_attr attributesFor(std::span<const PostOp> postOps, const Descriptor& result);

/// For `Work::postOpArgs`.
std::vector<int> argsOf(std::span<const PostOp> postOps);

}  // namespace dodiff::onednn
