#pragma once

// A model in dodiff's own formats. Each error begins with the path.

#include <filesystem>

#include <dodiff/files.h>

#include "graph/io/left_out.h"
#include "graph/model/model.h"
#include "graph/op_registry.h"

namespace dodiff {

/// Writes one file: .ddg, .txtpb or .json, as the extension says.
void saveModel(const Model& model, const std::filesystem::path& path, const LeaveOut& leaveOut = {});

/// Reads what this or an earlier release has saved, or a person has typed. A .ddg file with a header may have any name.
/// A checkpoint without its base needs `findLeftOut`.
Model loadModel(const std::filesystem::path& path, const OpRegistry& ops, const LoadOptions& options = {},
                const FindLeftOut& findLeftOut = {});

}  // namespace dodiff
