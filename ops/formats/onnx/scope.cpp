#include "ops/formats/onnx/scope.h"

#include <algorithm>
#include <set>

#include <dodiff/shape.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/custom_ops.h"
#include "ops/formats/onnx/appends.h"
#include "ops/formats/onnx/attributes.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/formats/onnx/types.h"
#include "ops/nn/packed_bits.h"
#include "ops/support/half_precision.h"

namespace dodiff::onnx_ops {
namespace {

std::vector<std::optional<Type>> typesOf(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto>& values) {
  std::vector<std::optional<Type>> types;
  for (const onnx::ValueInfoProto& value : values) {
    const auto read = [&] { return value.type().has_tensor_type() ? readType(value.type()) : std::nullopt; };
    types.push_back(withContext([&] { return fmt::format("{:?}", value.name()); }, read));
  }
  return types;
}

SDVariable withRank(const SDVariable& x, int64_t rank) { return reshape(x, reshape(shape(x), {rank})); }

Bindings bindingsOf(const Variables& variables) { return {variables.begin(), variables.end()}; }

bool holdsFourBits(const Binding& binding) {
  const auto* tensor = std::get_if<SDVariable>(&binding);
  return tensor != nullptr && *tensor && hasFourBits(*tensor);
}

/// Throws if `translate` leaves an input or an attribute unread that might matter.
template <class Translate>
auto translatedWhole(const std::string& op, const ForeignNode& node, const Translate& translate) {
  auto results = translate(node);
  node.checkAllWasRead([&](std::string_view attribute) { return changesNothing(op, attribute); });
  return results;
}

/// The attributes that a function declares, or that its nodes refer to.
std::set<std::string_view> parametersOf(const onnx::FunctionProto& function) {
  std::set<std::string_view> names(function.attribute().begin(), function.attribute().end());
  for (const onnx::AttributeProto& fallback : function.attribute_proto()) names.insert(fallback.name());
  forEachNode(function.node(), [&](const onnx::NodeProto& node) {
    for (const onnx::AttributeProto& attribute : node.attribute()) names.insert(attribute.ref_attr_name());
  });
  return names;
}

}  // namespace

void Scope::bind(const std::string& name, Binding binding) {
  if (binds(name)) fail("the name {:?} is defined twice", name);
  if (auto* variable = std::get_if<SDVariable>(&binding); variable != nullptr && *variable) {
    const auto rank = ranks_.find(name);
    if (!variable->hasRank() && rank != ranks_.end()) *variable = withRank(*variable, rank->second);
    if (outer_ == nullptr && call_ == nullptr) *variable = named(*variable, name);
  }
  bindings_.emplace(name, std::move(binding));
}

void Scope::open(const onnx::GraphProto& graph) {
  const auto initializers = source_.initializers.find(&graph);
  if (initializers != source_.initializers.end()) {
    for (const auto& [name, variable] : initializers->second) bind(name, variable);
  } else {
    // The graph is part of a standard function, or the default of an attribute.
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      const Tensor value = source_.expansion.counted(source_.tensors.read(tensor));
      bind(tensor.name(), addStored(source_.graph, value, VariableType::constant));
    }
  }
}

Variables Scope::run(const onnx::GraphProto& graph) try {
  importNodes(graph);
  return mapped(graph.output(), [&](const onnx::ValueInfoProto& output) {
    return withContext([] { return "outputs"; }, [&] { return tensor(output.name()); });
  });
} catch (const MissingElement& error) {
  throw Error(error.what());
}

void Scope::importNodes(const onnx::GraphProto& graph) {
  for (const onnx::ValueInfoProto& value : graph.value_info()) {
    const onnx::TypeProto::Tensor& type = value.type().tensor_type();
    // Many writers give an empty shape where they know none.
    if (type.shape().dim_size() > 0) ranks_[value.name()] = type.shape().dim_size();
  }
  for (const onnx::NodeProto* node : inDependencyOrder(graph.node())) import(*node);
}

const Binding& Scope::find(const std::string& name) const {
  static const Binding leftOut;
  if (name.empty()) return leftOut;
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
    if (const auto found = scope->bindings_.find(name); found != scope->bindings_.end()) return found->second;
  }
  fail("no input, initializer or node defines {:?}", name);
}

SDVariable Scope::tensor(const std::string& name) const {
  if (const auto* variable = std::get_if<SDVariable>(&find(name))) return *variable;
  return tensorOf(find(name), fmt::format("{:?}", name));
}

Variables Scope::tensors(const onnx::NodeProto& node) const {
  return mapped(node.input(), [&](const std::string& name) { return tensor(name); });
}

Bindings Scope::inputsOf(const onnx::NodeProto& node) const {
  return mapped(node.input(), [&](const std::string& name) { return find(name); });
}

/// An attribute that refers to one which the function's caller left out is left out too.
Scope::Arguments Scope::argumentsOf(const onnx::NodeProto& node) const {
  Arguments arguments;
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (arguments.contains(attribute.name())) fail("it has the attribute {:?} twice", attribute.name());
    if (attribute.ref_attr_name().empty()) {
      arguments[attribute.name()] = {&attribute, this};
    } else if (call_ != nullptr && call_->attributes.contains(attribute.ref_attr_name())) {
      arguments[attribute.name()] = call_->attributes.at(attribute.ref_attr_name());
    }
  }
  return arguments;
}

ForeignAttribute Scope::read(const onnx::AttributeProto& attribute) const {
  using Kind = onnx::AttributeProto;
  switch (kindOf(attribute)) {
    case Kind::INT:
      return attribute.i();
    case Kind::FLOAT:
      return static_cast<double>(attribute.f());
    case Kind::STRING:
      return attribute.s();
    case Kind::TENSOR:
      return source_.expansion.counted(source_.tensors.read(attribute.t()));
    case Kind::SPARSE_TENSOR:
      return source_.tensors.read(attribute.sparse_tensor());
    case Kind::GRAPH:
      return subgraph(attribute.g());
    case Kind::INTS:
      return Sizes(attribute.ints().begin(), attribute.ints().end());
    case Kind::FLOATS:
      return std::vector<double>(attribute.floats().begin(), attribute.floats().end());
    case Kind::STRINGS:
      return Strings(attribute.strings().begin(), attribute.strings().end());
    default:
      fail("attributes of the kind {} are not supported", Kind::AttributeType_Name(attribute.type()));
  }
}

Body Scope::bodyOf(const onnx::GraphProto& graph) const {
  // Old files list the initializers behind the true inputs.
  NameSet initializers;
  for (const onnx::TensorProto& initializer : graph.initializer()) initializers.insert(initializer.name());
  const auto count = static_cast<size_t>(std::ranges::count_if(
      graph.input(), [&](const onnx::ValueInfoProto& input) { return !initializers.contains(input.name()); }));
  const auto build = [this, &graph, count](const Bindings& arguments) {
    if (arguments.size() != count) fail("its graph takes {} inputs, but it needs {}", count, arguments.size());
    const Expansion::Level level(source_.expansion, count + graph.node_size() + graph.output_size());
    Scope inner(source_, opsets_);
    inner.outer_ = this;
    inner.call_ = call_;
    inner.open(graph);
    for (int i = 0; i < std::ssize(arguments); ++i) inner.bind(graph.input(i).name(), arguments[i]);
    inner.importNodes(graph);
    Bindings results = mapped(graph.output(), [&](const onnx::ValueInfoProto& output) {
      if (output.name().empty()) fail("its graph has an output without a name");
      return withContext([] { return "outputs"; }, [&] { return inner.find(output.name()); });
    });
    if (std::ranges::any_of(results, holdsFourBits)) fail("its graph has a result of 4 bits, which is not supported");
    return results;
  };
  const auto onlyAppends = [this, &graph](size_t input, size_t output) {
    // The search is a walk over all nodes.
    size_t nodes = 0;
    forEachNode(graph.node(), [&](const onnx::NodeProto& /*node*/) { ++nodes; });
    const Expansion::Level level(source_.expansion, nodes);
    return appendedOutput(graph, graph.input(static_cast<int>(input)).name()) == static_cast<int>(output);
  };
  return {count, static_cast<size_t>(graph.output_size()), build, onlyAppends};
}

Subgraph Scope::subgraph(const onnx::GraphProto& graph) const {
  const Body general = bodyOf(graph);
  const auto build = [general](const Variables& arguments) {
    return mapped(general.build(bindingsOf(arguments)),
                  [](const Binding& result) { return tensorOf(result, "an output of its graph"); });
  };
  return {partOf(typesOf(graph.input()), 0, general.inputCount), typesOf(graph.output()), build};
}

ForeignNode Scope::foreignNode(const onnx::NodeProto& node, Variables inputs) const {
  std::vector<bool> wanted;
  for (const std::string& output : node.output()) wanted.push_back(!output.empty());
  ForeignAttributes attributes;
  for (const auto& [name, argument] : argumentsOf(node)) {
    if (argument.value->has_tp() && changesNothing(opName(node), name)) continue;
    attributes[name] = withContext([&] { return fmt::format("attribute {:?}", name); },
                                   [&] { return argument.scope->read(*argument.value); });
  }
  return {source_.graph, opsets_.versionOf(node.domain()), std::move(inputs), std::move(wanted), std::move(attributes)};
}

void Scope::import(const onnx::NodeProto& node) {
  checkCancelled();
  // A function's nodes all stand for its call.
  const ScopedValue origin(source_.graph.origin, call_ != nullptr ? source_.graph.origin : Origin{nodeName(node)});
  const auto place = [&] { return fmt::format("{} {:?}", opName(node), nodeName(node)); };
  try {
    withContext(place, [&] { bindOutputs(node, translate(node)); });
  } catch (const MissingElement& error) {
    throw MissingElement(fmt::format("{}: {}", place(), error.what()));
  }
}

void Scope::bindOutputs(const onnx::NodeProto& node, const Bindings& results) {
  for (int i = 0; i < node.output_size(); ++i) {
    if (node.output(i).empty()) continue;
    const auto* variable = i < std::ssize(results) ? std::get_if<SDVariable>(&results[i]) : nullptr;
    if (i >= std::ssize(results) || (variable != nullptr && !*variable)) {
      fail("it has no output {}, which the file names {:?}", i, node.output(i));
    }
    bind(node.output(i), results[i]);
  }
}

Bindings Scope::translate(const onnx::NodeProto& node) const {
  if (const onnx::FunctionProto* function = source_.functions.local(node)) return expandLocal(node, *function);
  const std::string name = opName(node);
  if (const OpDef* custom = findCustomOp(name)) {
    const auto apply = [&](const ForeignNode& n) { return applyCustomOp(*custom, n); };
    return bindingsOf(translatedWhole(name, foreignNode(node, tensors(node)), apply));
  }
  if (name == "Identity" && node.input_size() == 1 && !std::holds_alternative<SDVariable>(find(node.input(0)))) {
    return inputsOf(node);
  }
  if (const Translator* translator = translators().find(name)) {
    return bindingsOf(translatedWhole(name, foreignNode(node, tensors(node)), *translator));
  }
  if (const auto op = containerOps().find(name); op != containerOps().end()) return applyContainerOp(node, op->second);
  if (!Functions::isStandard(node, opsets_)) fail("the op is not supported");
  return bindingsOf(expandStandard(node));
}

Bindings Scope::applyContainerOp(const onnx::NodeProto& node, const ContainerOp& op) const {
  for (int i = 0; i < node.input_size(); ++i) {
    if (std::cmp_greater_equal(i, op.mostInputs) && !node.input(i).empty()) fail("its input {} is not supported", i);
  }
  return translatedWhole(opName(node), foreignNode(node, {}), [&](const ForeignNode& n) {
    const auto bodyIn = [&](const std::string& attribute) {
      n.attr<Subgraph>(attribute);  // It throws unless there is such a graph.
      const Argument argument = argumentsOf(node).at(attribute);
      return argument.scope->bodyOf(argument.value->g());
    };
    return op.translate({n, inputsOf(node), bodyIn});
  });
}

/// A function of the model is a part of its graph, in which each op rounds by itself.
Bindings Scope::expandLocal(const onnx::NodeProto& node, const onnx::FunctionProto& function) const {
  const std::set<std::string_view> parameters = parametersOf(function);
  for (const auto& [name, argument] : argumentsOf(node)) {
    if (!parameters.contains(name) && !changesNothing(opName(node), name)) {
      fail("the function has no attribute {:?}", name);
    }
  }
  return expand(node, function, inputsOf(node));
}

/// A function of the standard is one op, which rounds once unless it calls a graph of the model.
Variables Scope::expandStandard(const onnx::NodeProto& node) const {
  onnx::NodeProto resolved = node;
  resolved.clear_attribute();
  for (const auto& [name, argument] : argumentsOf(node)) (*resolved.add_attribute() = *argument.value).set_name(name);
  const Formula body = [&](const Variables& inputs) {
    return mapped(expand(node, Functions::standard(resolved, opsets_, inputs), bindingsOf(inputs)),
                  [](const Binding& result) { return tensorOf(result, "its result"); });
  };
  const bool hasSubgraph = std::ranges::any_of(resolved.attribute(), &onnx::AttributeProto::has_g);
  return hasSubgraph ? body(tensors(node)) : allRoundedOnce(tensors(node), body);
}

Bindings Scope::expand(const onnx::NodeProto& node, const onnx::FunctionProto& function, const Bindings& inputs) const {
  const Expansion::Level level(source_.expansion, function.node_size());
  for (const Call* outer = call_; outer != nullptr; outer = outer->caller) {
    if (outer->function == &function) fail("the function calls itself");
  }
  if (node.input_size() > function.input_size()) {
    fail("it takes {} inputs, but got {}", function.input_size(), node.input_size());
  }
  Call call{&function, argumentsOf(node), call_};
  Scope body(source_, Opsets(function.opset_import(), opsets_));
  body.call_ = &call;
  for (const onnx::AttributeProto& fallback : function.attribute_proto()) {
    call.attributes.emplace(fallback.name(), Argument{&fallback, &body});
  }
  for (int i = 0; i < function.input_size(); ++i) {
    body.bind(function.input(i), i < node.input_size() ? inputs[i] : Binding());
  }
  for (const onnx::NodeProto* inner : inDependencyOrder(function.node())) body.import(*inner);
  Bindings results;
  for (const std::string& output : function.output())
    results.push_back(body.binds(output) ? body.find(output) : Binding());
  return results;
}

}  // namespace dodiff::onnx_ops
