#include "ops/formats/onnx/export/schemas.h"

#include <algorithm>
#include <map>
#include <set>

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>
#include <onnx/defs/schema.h>

#include "graph/io/onnx_tensor.h"
#include "graph/support/lists.h"
#include "ops/formats/onnx/import.h"

namespace dodiff::onnx_export {
namespace {

using Formals = std::vector<onnx::OpSchema::FormalParameter>;

constexpr int64_t kFirstOpsetWithFourBits = 21;

/// Null if the opset lacks the op.
const onnx::OpSchema* schemaIn(int64_t opset, const std::string& op) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, static_cast<int>(opset));
  return schema == nullptr || schema->Deprecated() ? nullptr : schema;
}

bool allows(const onnx::OpSchema::FormalParameter& formal, DType dtype) {
  const std::string name = absl::AsciiStrToLower(onnx::TensorProto::DataType_Name(toOnnxType(dtype)));
  const std::string type = fmt::format("tensor({})", name);
  return std::ranges::any_of(formal.GetTypes(), [&](onnx::DataType allowed) { return *allowed == type; });
}

bool isDefault(const Attribute& value, const onnx::AttributeProto& fallback) {
  if (const auto* text = std::get_if<std::string>(&value)) return fallback.has_s() && fallback.s() == *text;
  if (const auto* flag = std::get_if<bool>(&value)) return fallback.has_i() && (fallback.i() != 0) == *flag;
  const auto* integer = std::get_if<int64_t>(&value);
  return integer != nullptr && fallback.has_i() && fallback.i() == *integer;
}

/// The last of `formals` stands for all further wires.
std::string misfitOfTypes(const Wires& wires, const Formals& formals, const OnnxModel& model) {
  for (size_t i = 0; i < wires.size(); ++i) {
    if (wires[i] == kLeftOut) continue;
    const DType dtype = model.values[wires[i]].type.dtype;
    if (!allows(formals[std::min(i, formals.size() - 1)], dtype)) return fmt::format("is not for {}", dtype);
  }
  return {};
}

/// What follows the op's name in a complaint. Empty if the node fits.
std::string misfitOf(const OnnxNode& node, const OnnxModel& model) {
  if (!node.obstacle.empty()) return node.obstacle;
  const auto hasFourBits = [&](Wire wire) { return wire != kLeftOut && model.values[wire].hasFourBits; };
  if (model.versions.opset < kFirstOpsetWithFourBits && std::ranges::any_of(node.inputs, hasFourBits))
    return "takes no integers of 4 bits";
  // Other domains have versions of their own.
  if (node.op.find('.') != std::string::npos) return {};
  const onnx::OpSchema* schema = schemaIn(model.versions.opset, node.op);
  if (schema == nullptr) return "is not in that opset";
  for (const auto& [name, value] : node.attributes) {
    if (!schema->attributes().contains(name)) return fmt::format("has no attribute {:?}", name);
  }
  if (std::ssize(node.inputs) < schema->min_input() || std::ssize(node.inputs) > schema->max_input())
    return fmt::format("does not take {} inputs", node.inputs.size());
  if (std::ssize(node.outputs) > schema->max_output()) return fmt::format("has no {} outputs", node.outputs.size());
  const std::string ofInputs = misfitOfTypes(node.inputs, schema->inputs(), model);
  return ofInputs.empty() ? misfitOfTypes(node.outputs, schema->outputs(), model) : ofInputs;
}

}  // namespace

bool takesType(const std::string& op, int64_t opset, DType dtype) {
  const onnx::OpSchema* schema = schemaIn(opset, op);
  return schema != nullptr && allows(schema->inputs().front(), dtype);
}

Attributes withoutLaterDefaults(const OnnxNode& node, int64_t opset) {
  const onnx::OpSchema* schema = schemaIn(opset, node.op);
  const onnx::OpSchema* newest = schemaIn(kNewestOnnxOpset, node.op);
  if (schema == nullptr || newest == nullptr) return node.attributes;
  Attributes kept;
  for (const auto& [name, value] : node.attributes) {
    const bool isLater = !schema->attributes().contains(name) && newest->attributes().contains(name);
    if (!isLater || !isDefault(value, newest->attributes().at(name).default_value)) kept.set(name, value);
  }
  return kept;
}

std::vector<std::string> misfitsOf(const OnnxModel& model) {
  constexpr size_t kMostNames = 5;
  std::map<std::string, std::vector<std::string>> namesByReason;
  std::set<std::pair<std::string, std::string>> seen;
  forEachNode(model.graph, [&](const OnnxNode& node) {
    const std::string misfit = misfitOf(node, model);
    if (misfit.empty()) return;
    const std::string reason = node.op + ' ' + misfit;
    const std::string name = fmt::format("{}{:?}", node.origin.gradient ? "the gradient of " : "", node.origin.source);
    if (seen.emplace(reason, name).second) namesByReason[reason].push_back(name);
  });
  return mapped(namesByReason, [&](const auto& entry) {
    const auto& [reason, names] = entry;
    const std::string others = names.size() > kMostNames ? fmt::format(" and {} more", names.size() - kMostNames) : "";
    return fmt::format("{}{}: {}", fmt::join(partOf(names, 0, kMostNames), ", "), others, reason);
  });
}

}  // namespace dodiff::onnx_export
