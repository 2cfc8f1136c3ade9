#pragma once

// Small ONNX models for tests, in ONNX's text syntax.

#include <string>

#include <onnx/onnx_pb.h>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// `text` is a graph without its name, and any functions. They may use the domains "local" and "com.microsoft".
onnx::ModelProto onnxModel(const std::string& text, int opset = 22);

/// Through a file.
SameDiff imported(const onnx::ModelProto& model);
inline SameDiff imported(const std::string& text, int opset = 22) { return imported(onnxModel(text, opset)); }

}  // namespace dodiff::test
