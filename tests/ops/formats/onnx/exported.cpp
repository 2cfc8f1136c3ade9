#include "tests/ops/formats/onnx/exported.h"

#include <fstream>

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include "graph/support/fail.h"
#include "tests/support/files.h"

namespace dodiff::test {
namespace {

onnx::ModelProto parsed(const std::filesystem::path& path) {
  onnx::ModelProto model;
  if (!model.ParseFromString(readFile(path))) fail("{} is no ONNX model", path.string());
  return model;
}

}  // namespace

void expectValidOnnx(const std::filesystem::path& path) try {
  onnx::ModelProto model = parsed(path);
  onnx::shape_inference::InferShapes(model, onnx::OpSchemaRegistry::Instance(), onnx::ShapeInferenceOptions(true, 1));
  for (auto* values : {model.mutable_graph()->mutable_input(), model.mutable_graph()->mutable_output()}) {
    for (onnx::ValueInfoProto& value : *values) value.mutable_type()->mutable_tensor_type()->mutable_shape();
  }
  // Given a path, the checker finds the external data.
  const std::filesystem::path ranked = path.string() + ".ranked";
  std::ofstream(ranked, std::ios::binary) << model.SerializeAsString();
  onnx::checker::check_model(ranked.string());
  std::filesystem::remove(ranked);
} catch (const std::exception& error) {
  fail("the checker says: {}", error.what());
}

void saveFromOpset(const SameDiff& model, const std::filesystem::path& path, int64_t opset) try {
  model.save(path, {.opset = opset});
} catch (const Error& error) {
  constexpr std::string_view kAdvice = "the lowest that can is ";
  const std::string message = error.what();
  const size_t advice = message.find(kAdvice);
  if (advice == std::string::npos) throw;
  model.save(path, {.opset = std::stoi(message.substr(advice + kAdvice.size()))});
}

onnx::ModelProto exported(const SameDiff& model, const SaveOptions& options) {
  const ScratchFolder folder;
  model.save(folder / "model.onnx", options);
  expectValidOnnx(folder / "model.onnx");
  return parsed(folder / "model.onnx");
}

SameDiff exportedAndImported(const SameDiff& model) {
  const ScratchFolder folder;
  model.save(folder / "model.onnx");
  expectValidOnnx(folder / "model.onnx");
  return SameDiff::load(folder / "model.onnx");
}

std::string exportedOps(const SameDiff& model, const SaveOptions& options) {
  const ScratchFolder folder;
  model.save(folder / "model.onnx", options);
  std::string ops;
  for (const onnx::ModelProto file = parsed(folder / "model.onnx"); const onnx::NodeProto& node : file.graph().node()) {
    ops += (ops.empty() ? "" : " ") + node.op_type();
  }
  return ops;
}

}  // namespace dodiff::test
