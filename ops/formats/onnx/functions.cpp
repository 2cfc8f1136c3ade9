#include "ops/formats/onnx/functions.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>
#include <onnx/defs/function.h>
#include <onnx/defs/schema.h>

#include "graph/build.h"
#include "graph/support/fail.h"
#include "ops/formats/common/custom_ops.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/onnx/import.h"
#include "ops/formats/onnx/overview.h"
#include "ops/formats/onnx/translators/containers.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/formats/onnx/types.h"

namespace dodiff::onnx_ops {
namespace {

const onnx::OpSchema* schemaOf(const onnx::NodeProto& node, const Opsets& opsets) {
  const auto version = static_cast<int>(opsets.versionOf(node.domain()));
  return onnx::OpSchemaRegistry::Schema(node.op_type(), version, std::string(plainDomain(node.domain())));
}

/// Some bodies are written only in later opsets than their op. Each says itself which one it uses.
int bodyVersion(const std::vector<int>& available, int64_t wanted) {
  const auto later = std::ranges::upper_bound(available, wanted);
  return later == available.begin() ? *later : *(later - 1);
}

onnx::FunctionProto bodyFor(const onnx::OpSchema& schema, const onnx::NodeProto& node, int64_t version,
                            const Variables& inputs) {
  if (schema.HasFunction()) return *schema.GetFunction(bodyVersion(schema.function_opset_versions(), version));
  std::vector<onnx::TypeProto> types(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) writeType(typeOf(inputs[i]), types[i]);
  }
  onnx::FunctionProto body;
  const int available = bodyVersion(schema.context_dependent_function_opset_versions(), version);
  if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types), body, available)) {
    fail("the standard does not define it for these attributes and operands");
  }
  return body;
}

}  // namespace

Opsets::Opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& listed, const Opsets& outer)
    : versions_(outer.versions_) {
  for (const onnx::OperatorSetIdProto& entry : listed)
    versions_[std::string(plainDomain(entry.domain()))] = entry.version();
  if (const int64_t version = versionOf(""); version < 1 || version > kNewestOnnxOpset) {
    fail("the file uses opset {}, but this release reads up to {}; export it with that one", version, kNewestOnnxOpset);
  }
}

int64_t Opsets::versionOf(std::string_view domain) const {
  const auto found = versions_.find(plainDomain(domain));
  return found == versions_.end() ? 1 : found->second;
}

Functions::Functions(const onnx::ModelProto& model) {
  for (const onnx::FunctionProto& function : model.functions()) {
    local_[{plainDomain(function.domain()), function.name(), function.overload()}] = &function;
  }
}

const onnx::FunctionProto* Functions::local(const onnx::NodeProto& node) const {
  const auto found = local_.find({plainDomain(node.domain()), node.op_type(), node.overload()});
  return found == local_.end() ? nullptr : found->second;
}

bool Functions::isStandard(const onnx::NodeProto& node, const Opsets& opsets) {
  const onnx::OpSchema* schema = schemaOf(node, opsets);
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

onnx::FunctionProto Functions::standard(const onnx::NodeProto& node, const Opsets& opsets,
                                        const Variables& inputs) try {
  const onnx::OpSchema& schema = *schemaOf(node, opsets);
  schema.Verify(node);  // What builds the body trusts the node.
  onnx::FunctionProto body = bodyFor(schema, node, opsets.versionOf(node.domain()), inputs);
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.default_value.has_name()) *body.add_attribute_proto() = attribute.default_value;
  }
  return body;
} catch (const std::exception& error) {
  throw Error(error.what());
}

void checkOpsAreSupported(const onnx::ModelProto& model, const Functions& functions, const Opsets& opsets) {
  UnsupportedOps unsupported;
  std::set<const onnx::FunctionProto*> seen;
  std::vector<std::pair<const NodeList*, Opsets>> pending = {{&model.graph().node(), opsets}};
  while (!pending.empty()) {
    const auto [nodes, versions] = std::move(pending.back());
    pending.pop_back();
    forEachNode(*nodes, [&](const onnx::NodeProto& node) {
      const std::string name = opName(node);
      if (const onnx::FunctionProto* body = functions.local(node)) {
        if (seen.insert(body).second) pending.emplace_back(&body->node(), Opsets(body->opset_import(), versions));
      } else if (!findCustomOp(name) && !translators().find(name) && !containerOps().contains(name) &&
                 !Functions::isStandard(node, versions)) {
        unsupported.add(name, nodeName(node));
      }
    });
  }
  unsupported.check([&] { return overviewOf(model.graph()); });
}

}  // namespace dodiff::onnx_ops
