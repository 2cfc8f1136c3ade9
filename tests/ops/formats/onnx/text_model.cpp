#include "tests/ops/formats/onnx/text_model.h"

#include <stdexcept>

#include <fmt/format.h>
#include <onnx/defs/parser.h>

#include "tests/support/files.h"

namespace dodiff::test {

onnx::ModelProto onnxModel(const std::string& text, int opset) {
  const std::string whole =
      fmt::format(R"(<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1, "local": 1]> g {})", opset, text);
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, whole.c_str());
  if (!status.IsOK()) throw std::invalid_argument(status.ErrorMessage());
  return model;
}

SameDiff imported(const onnx::ModelProto& model) {
  const ScratchFolder folder;
  return SameDiff::load(folder.write("model.onnx", model.SerializeAsString()));
}

}  // namespace dodiff::test
