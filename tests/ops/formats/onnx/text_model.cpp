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

onnx::ModelProto annotatedModel() {
  onnx::ModelProto model = onnxModel(R"((float[2] spare, float gain, float[batch,2] x, float[2] dead, bool flip)
      => (float[rows,2] y, int64[2,hits] found) <float gain = {1}, float[2,2] w = {1, 0, 1, 4}, float[batch,2] h> {
    [project] h = MatMul(x, w)
    [scale] s = Mul(h, gain)
    [idle] nothing = Neg(dead)
    [choose] y = If(flip) <then_branch = flipped () => (float[batch,2] a) { [negate] a = Neg(s) },
                           else_branch = kept () => (float[batch,2] b) { b = Relu(s) }>
    [search] found = NonZero(y) })",
                                     11);
  const auto annotate = [](auto& message, const std::string& name) {
    message.set_doc_string("about " + name + ",\n100% größer");
    for (const char* key : {"zeta", "alpha"}) {
      onnx::StringStringEntryProto& entry = *message.add_metadata_props();
      entry.set_key(key);
      entry.set_value(name);
    }
  };
  model.set_domain("org.example");
  model.set_model_version(7);
  annotate(model, "the model");
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name("detector");
  annotate(graph, "the graph");
  for (onnx::NodeProto& node : *graph.mutable_node()) annotate(node, node.name());
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) annotate(tensor, "the initializer " + tensor.name());
  for (auto* values : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
    for (onnx::ValueInfoProto& value : *values) annotate(value, value.name());
  }
  onnx::TypeProto& image = *graph.mutable_input(2)->mutable_type();
  image.set_denotation("TENSOR");
  image.mutable_tensor_type()->mutable_shape()->mutable_dim(0)->set_denotation("DATA_BATCH");
  return model;
}

SameDiff imported(const onnx::ModelProto& model) {
  const ScratchFolder folder;
  return SameDiff::load(folder.write("model.onnx", model.SerializeAsString()));
}

}  // namespace dodiff::test
