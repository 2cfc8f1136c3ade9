#include "ops/formats/onnx/export/adapters.h"

#include <cmath>

#include "ops/formats/onnx/export/schemas.h"

namespace dodiff::onnx_export {
namespace {

/// `convert` gives nothing for a value that no attribute can hold.
Adapter asAttribute(size_t input, const char* name, std::optional<Attribute> (*convert)(const Tensor&)) {
  return [=](Call& c) {
    if (!c.hasInput(input)) return;
    const Tensor* known = knownValue(c[input]);
    const std::optional<Attribute> value = known != nullptr ? convert(*known) : std::nullopt;
    if (!value) return c.refuse(fmt::format("takes {:?} only as an attribute", name));
    c.node.attributes.set(name, *value);
    c.inputs[input] = {};
  };
}

/// Attributes hold reals in f32.
bool fitsAttribute(const Tensor& number) {
  const auto value = number.item<double>();
  return !isFloat(number.dataType()) || std::isnan(value) || number.castTo(DType::f32).item<double>() == value;
}

/// Those that hold all of its values, the best first.
std::vector<DType> widerTypes(DType dtype) {
  if (isHalf(dtype)) return {DType::f32};
  if (isFloat(dtype) || byteSize(dtype) > byteSize(DType::i32)) return {};
  if (byteSize(dtype) == byteSize(DType::i32)) return {DType::i64, DType::f64};
  return {DType::i32, DType::f32};
}

}  // namespace

bool Call::has(std::string_view attribute) const {
  return std::ranges::count(node.attributes, attribute, &Attributes::Entry::first) > 0;
}

void Call::drop(std::string_view attribute) {
  for (const auto& [name, value] : std::exchange(node.attributes, {})) {
    if (name != attribute) node.attributes.set(name, value);
  }
}

SDVariable Call::emit(const std::string& op, const Variables& operands, const Attributes& attributes) const {
  return site.emit({outputs[0]}, op, operands, attributes)[0];
}

bool Call::isOlderThan(int64_t opset) const { return site.sourceOpset().value_or(opset) < opset; }

void Adapters::add(std::initializer_list<const char*> ops, int64_t since, const Adapter& adapter) {
  for (const char* op : ops) byOp_[op].emplace(since, adapter);
}

void Adapters::apply(Call& call) const {
  if (const auto found = byOp_.find(call.node.op); found != byOp_.end()) {
    for (const auto& [since, adapter] : found->second) {
      if (since <= call.site.opset()) break;
      adapter(call);
      if (!call.results.empty() || !call.node.obstacle.empty()) return;
    }
  }
  call.node.attributes = withoutLaterDefaults(call.node, call.site.opset());
}

const Adapters& adapters() {
  static const Adapters table = [] {
    Adapters all;
    addMathAdapters(all);
    addTensorAdapters(all);
    return all;
  }();
  return table;
}

Adapter listAsAttribute(size_t input, const char* name) {
  return asAttribute(input, name, [](const Tensor& list) { return std::optional<Attribute>(toVector<int64_t>(list)); });
}

Adapter numberAsAttribute(size_t input, const char* name) {
  return asAttribute(input, name, [](const Tensor& number) -> std::optional<Attribute> {
    if (number.size() != 1 || !fitsAttribute(number)) return std::nullopt;
    return isFloat(number.dataType()) ? Attribute(number.item<double>()) : Attribute(number.item<int64_t>());
  });
}

void axesFromStart(Call& c) {
  const std::optional<Shape>& shape = c.node.op == "Unsqueeze" ? c.outputs[0].shape : typeOf(c[0]).shape;
  const auto fromStart = [&](int64_t axis) {
    if (axis < 0 && !shape) c.refuse("counts no axes from the end");
    return axis < 0 && shape ? axis + std::ssize(*shape) : axis;
  };
  if (c.has("axis")) c.node.attributes.set("axis", fromStart(c.attr<int64_t>("axis")));
  if (c.has("axes")) c.node.attributes.set("axes", mapped(c.attr<Sizes>("axes"), fromStart));
}

void inWiderType(Call& c) {
  const DType narrow = c[0].dataType();
  const auto isTaken = [&](DType dtype) { return takesType(c.node.op, c.site.opset(), dtype); };
  const std::vector<DType> candidates = widerTypes(narrow);
  const auto wide = std::ranges::find_if(candidates, isTaken);
  if (isTaken(narrow) || wide == candidates.end()) return;
  const Variables inputs =
      mapped(c.inputs, [&](const SDVariable& x) { return x && x.dataType() == narrow ? castTo(x, *wide) : x; });
  const auto outputs =
      mapped(c.outputs, [&](const Type& type) { return Type{type.dtype == narrow ? *wide : type.dtype, type.shape}; });
  c.results = c.site.emit(outputs, c.node.op, inputs, c.node.attributes);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (c.outputs[i].dtype == narrow)
      c.results[i] = c.site.emit({c.outputs[i]}, "Cast", {c.results[i]}, {{"to", narrow}})[0];
  }
}

}  // namespace dodiff::onnx_export
