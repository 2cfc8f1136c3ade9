#pragma once

#include <filesystem>
#include <string>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// Throws an Error unless the file passes ONNX's checker with strict shape inference. The checker's demand that inputs
/// and outputs have a rank is waived.
void expectValidOnnx(const std::filesystem::path& path);

/// The model after a trip through a checked .onnx file.
SameDiff exportedAndImported(const SameDiff& model);

/// The ops of the main graph of the model's export, in order and with spaces between them.
std::string exportedOps(const SameDiff& model);

}  // namespace dodiff::test
