#pragma once

// The names, doc strings and metadata of an ONNX file, as the annotations of a model.

#include <map>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

#include "graph/model/annotations.h"

namespace dodiff::onnx_ops {

/// Takes them from a file before the importer edits its message.
class AnnotationReader {
 public:
  AnnotationReader(const onnx::ModelProto& model, int64_t opset);

  /// Call it once, with the graph that the file has become.
  Annotations finish(const Graph& graph);

 private:
  void readNode(const onnx::NodeProto& node);
  void readValues(const onnx::GraphProto& graph);

  Annotations annotations_;
  /// By name, as long as there is no graph.
  std::vector<std::string> inputs_;
  std::map<std::string, ValueAnnotation> values_;
};

}  // namespace dodiff::onnx_ops
