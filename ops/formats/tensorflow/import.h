#pragma once

#include <filesystem>
#include <string_view>

#include "graph/model/model.h"

namespace dodiff {

/// Whether the bytes begin as a GraphDef does, in binary or as text. Throws, with the way to such a graph, if they
/// begin as one of the TensorFlow files that hold one beside its variables.
bool looksLikeTensorFlow(std::string_view bytes);

/// How to get a file that `importTensorFlow` reads.
inline constexpr std::string_view kHowToFreeze =
    "load it in TensorFlow, freeze it with convert_variables_to_constants_v2(function), "
    "and save the result's graph with tf.io.write_graph";

/// Reads a frozen GraphDef. Its values keep their names. If it has unsupported ops, the error lists them all.
Model importTensorFlow(const std::filesystem::path& path);

}  // namespace dodiff
