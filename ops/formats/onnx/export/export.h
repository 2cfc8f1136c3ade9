#pragma once

#include <filesystem>

#include "graph/graph.h"

namespace dodiff {

/// Writes the graph's outputs, as computed outside training, in standard ONNX ops. See docs/onnx-export.md.
/// Throws, with all of them, if some ops have no such form. After an error the file that was there is still whole.
void exportOnnx(const Graph& graph, const std::filesystem::path& path);

}  // namespace dodiff
