#include "ops/formats/onnx/import.h"

#include <algorithm>

#include "graph/assumed_sizes.h"
#include "graph/io/messages.h"
#include "graph/support/fail.h"
#include "ops/formats/onnx/annotations.h"
#include "ops/formats/onnx/parameters.h"
#include "ops/formats/onnx/scope.h"
#include "ops/formats/onnx/types.h"

namespace dodiff {
namespace {

using namespace onnx_ops;

onnx::ModelProto parse(const std::filesystem::path& path) {
  onnx::ModelProto message;
  if (!parseMessage(InputFile(path), message) || !message.has_graph())
    fail("the file is cut off, damaged, or not an ONNX model");
  // Exporters write the op sets last. Only IR versions 1 and 2 had none.
  if (message.opset_import().empty() && message.ir_version() > 2) fail("the file is cut off: it names no opset");
  return message;
}

/// ONNX Runtime lets axes of one name differ. So that a name means the same where it comes again is only assumed.
Sizes axesWithRepeatedNames(const Type& type, const Graph& graph) {
  const Shape shape = type.shape.value_or(Shape{});
  Sizes axes;
  for (auto size = shape.begin(); size != shape.end(); ++size) {
    const auto hasIt = [&](ValueId input) {
      const std::optional<Shape>& earlier = graph.type(input).shape;
      return earlier && std::ranges::count(*earlier, *size) > 0;
    };
    if (size->name() && (std::find(shape.begin(), size, *size) != size || std::ranges::any_of(graph.inputs(), hasIt)))
      axes.push_back(size - shape.begin());
  }
  return axes;
}

SDVariable addInput(const onnx::ValueInfoProto& input, Graph& graph) {
  const std::optional<Type> type = readType(input.type());
  if (!type) fail("it has no element type");
  return graph.handle(addPlaceholder(graph, *type, axesWithRepeatedNames(*type, graph)));
}

}  // namespace

Model importOnnx(const std::filesystem::path& path, const LoadOptions& options) {
  onnx::ModelProto message = parse(path);
  const Opsets opsets(message.opset_import(), {});
  const Functions functions(message);
  checkOpsAreSupported(message, functions, opsets);

  AnnotationReader annotations(message, opsets.versionOf(""));
  const Parameters parameters(message);
  Model model;
  Graph& graph = *model.graph;
  OnnxTensorReader tensors(path, options);
  Source source{graph, tensors, functions, importInitializers(message, tensors, graph)};
  Scope scope(source, opsets);
  scope.open(message.graph());
  for (const onnx::ValueInfoProto& input : message.graph().input()) {
    // An input with an initializer needs no feed. Like any value, it may still get one.
    if (scope.binds(input.name())) continue;
    withContext([&] { return fmt::format("input {:?}", input.name()); },
                [&] { scope.bind(input.name(), addInput(input, graph)); });
  }
  graph.setOutputs(graph.idsOf(scope.run(message.graph())));
  parameters.nameLeaves(source.initializers, graph);
  model.annotations = annotations.finish(graph);
  return model;
}

}  // namespace dodiff
