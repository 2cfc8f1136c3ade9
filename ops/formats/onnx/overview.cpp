#include "ops/formats/onnx/overview.h"

#include <set>

#include "graph/io/onnx_tensor.h"
#include "graph/support/fail.h"
#include "graph/tensor/limits.h"
#include "ops/formats/onnx/graph_walk.h"
#include "ops/formats/onnx/types.h"

namespace dodiff::onnx_ops {
namespace {

/// The name alone, if dodiff lacks the type too.
std::string describe(const onnx::ValueInfoProto& value) try {
  const std::optional<Type> type = readType(value.type());
  return type ? fmt::format("{}: {}", value.name(), *type) : value.name();
} catch (const Error&) {
  return value.name();
}

/// 0 for such a type.
int64_t bytesOfElement(const onnx::TensorProto& tensor) try {
  return static_cast<int64_t>(byteSize(fromOnnxType(tensor.data_type())));
} catch (const Error&) {
  return 0;
}

}  // namespace

Overview overviewOf(const onnx::GraphProto& graph) {
  Overview overview;
  std::set<std::string_view> stored;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    const int64_t count = checkedElementCount(Sizes(tensor.dims().begin(), tensor.dims().end()));
    stored.insert(tensor.name());
    ++overview.variables;
    overview.parameters += count;
    overview.bytes += count * bytesOfElement(tensor);
  }
  for (const onnx::ValueInfoProto& input : graph.input()) {
    if (!stored.contains(input.name())) overview.inputs.push_back(describe(input));
  }
  for (const onnx::ValueInfoProto& output : graph.output()) overview.outputs.push_back(describe(output));
  forEachNode(graph.node(), [&](const onnx::NodeProto& node) { ++overview.ops[opName(node)]; });
  return overview;
}

}  // namespace dodiff::onnx_ops
