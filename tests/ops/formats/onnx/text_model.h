#pragma once

// Small ONNX models for tests, in ONNX's text syntax.

#include <string>

#include <onnx/onnx_pb.h>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// `text` is a graph without its name, and any functions. They may use the domains "local" and "com.microsoft".
onnx::ModelProto onnxModel(const std::string& text, int opset = 22);

/// A model of opset 11 that says all that ONNX can about itself and its parts. It has a branch, an input that nothing
/// reads, one that only a dead node reads, and one with a default.
onnx::ModelProto annotatedModel();

/// Through a file.
SameDiff imported(const onnx::ModelProto& model);
inline SameDiff imported(const std::string& text, int opset = 22) { return imported(onnxModel(text, opset)); }

}  // namespace dodiff::test
