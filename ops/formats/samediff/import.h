#pragma once

#include <span>

#include "graph/model/model.h"

namespace dodiff {

/// Whether the bytes begin as a FlatBuffers file of SameDiff's does. Such a file has no magic number.
bool looksLikeSameDiff(std::span<const std::byte> bytes);

/// Reads a file that SameDiff saved, with its losses and the state of its training. Its values keep their names.
/// If it has unsupported ops, the error lists them all.
Model importSameDiff(std::span<const std::byte> bytes);

}  // namespace dodiff
