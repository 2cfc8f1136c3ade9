#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "graph/op_def.h"
#include "ops/formats/onnx/graph_walk.h"

namespace dodiff::onnx_ops {

/// The version of each domain, for a model or a function.
class Opsets {
 public:
  Opsets() = default;
  /// A domain that is not listed keeps its version from `outer`.
  Opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& listed, const Opsets& outer);

  /// 1 for a domain that the file does not list.
  int64_t versionOf(std::string_view domain) const;

 private:
  std::map<std::string, int64_t, std::less<>> versions_;
};

/// The ops that are defined by other ops: in the model, or in the standard.
class Functions {
 public:
  explicit Functions(const onnx::ModelProto& model);

  /// Null unless the model defines the node's op.
  const onnx::FunctionProto* local(const onnx::NodeProto& node) const;
  static bool isStandard(const onnx::NodeProto& node, const Opsets& opsets);
  /// The standard's body for this very call, with the attributes' defaults. The node's attributes refer to no others.
  static onnx::FunctionProto standard(const onnx::NodeProto& node, const Opsets& opsets, const Variables& inputs);

 private:
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const onnx::FunctionProto*> local_;
};

/// Throws, and lists them all, if the model has ops that can be neither translated nor expanded.
void checkOpsAreSupported(const onnx::ModelProto& model, const Functions& functions, const Opsets& opsets);

}  // namespace dodiff::onnx_ops
