#pragma once

#include <filesystem>

#include "graph/model.h"
#include "graph/op_registry.h"

namespace dodiff {

/// Writes .ddg, .txtpb or .json, as the extension says, and a weights file beside it if the model is large.
/// After an error or a crash, the model that was there before is still whole.
void saveModel(const Model& model, const std::filesystem::path& path);

/// Whether the extension, in lower case, is one of those three.
bool isModelExtension(std::string_view extension);

/// Reads what `saveModel` writes, or a person has typed. Tensors in a weights file are mapped, not copied.
/// An error begins with the path.
Model loadModel(const std::filesystem::path& path, const OpRegistry& ops);

}  // namespace dodiff
