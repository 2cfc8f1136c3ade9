#pragma once

#include <filesystem>
#include <string>

#include <onnx/onnx_pb.h>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// Throws an Error unless the file passes ONNX's checker with strict shape inference. The checker's demand that inputs
/// and outputs have a rank is waived.
void expectValidOnnx(const std::filesystem::path& path);

/// Saves in that opset or, if that is refused, in the one that the error names.
void saveFromOpset(const SameDiff& model, const std::filesystem::path& path, int64_t opset);

/// The message of the model's checked export.
onnx::ModelProto exported(const SameDiff& model, const SaveOptions& options = {});

/// The model after a trip through a checked .onnx file.
SameDiff exportedAndImported(const SameDiff& model);

/// The ops of the main graph of the model's export, in order and with spaces between them.
std::string exportedOps(const SameDiff& model, const SaveOptions& options = {});

}  // namespace dodiff::test
