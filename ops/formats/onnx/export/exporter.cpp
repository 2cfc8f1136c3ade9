#include "ops/formats/onnx/export/exporter.h"

#include <algorithm>
#include <unordered_set>

#include <fmt/ranges.h>

#include "graph/assumed_sizes.h"
#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/model/aliases.h"
#include "graph/structure.h"
#include "graph/walk.h"
#include "ops/formats/onnx/export/rows.h"

namespace dodiff::onnx_export {
namespace {

bool drawsNumbers(const OnnxNode& node) { return node.op.starts_with("Random") || node.op == "Dropout"; }

template <class T>
std::vector<T> withoutRepeats(std::vector<T> items) {
  std::unordered_set<T> seen;
  std::erase_if(items, [&](T item) { return !seen.insert(item).second; });
  return items;
}

bool isFloatArray(const Tensor& tensor) { return isFloat(tensor.dataType()) && tensor.rank() > 0; }

Variables translated(const Site& site) {
  if (const SDVariable whole = asIdiom(site)) return {whole};
  return rows().translate(site);
}

/// Runtimes enforce the numbers in an input's shape, but let axes of one name differ. So the file has to compute all
/// that follows from their equality. A derivative that was built for equal sizes has no such form, and stays as it is.
void forgetAssumedNames(Graph& graph) {
  const auto assumesName = [&](ValueId input) {
    const auto isNamed = [](const Dim& size) { return size.name().has_value(); };
    return hasAssumedSizes(graph.producer(input)) && std::ranges::any_of(graph.type(input).shape.value(), isNamed);
  };
  if (std::ranges::none_of(graph.inputs(), assumesName)) return;
  try {
    graph = generalGraph(graph);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return;
  }
}

size_t bytesOf(const Type& type) { return static_cast<size_t>(elementCount(type.sizes())) * byteSize(type.dtype); }

}  // namespace

OnnxModel Exporter::run() {
  const ValueIds outputs = withoutRepeats(defaultOutputs(graph_));
  if (outputs.empty()) fail("the graph has no outputs, and an ONNX model needs one; see setOutputs");
  graph_.scope.clear();
  forgetAssumedNames(graph_);
  declareInputs(outputs);
  declareOutputs(outputs);
  failIfRefused();
  listInputs();
  OnnxModel exported{std::move(values_), std::move(main_.graph), versions_};
  dropDeadNodes(exported);
  return exported;
}

/// Runtimes demand a feed for each input. So one that serves only other values, such as the labels, is left out, unless
/// it was so in its file.
void Exporter::declareInputs(const ValueIds& outputs) {
  const std::vector<bool> reached = reachedNodes(graph_, outputs);
  const std::vector<size_t> readers = useCounts(graph_);
  const auto isKept = [&](ValueId input) {
    const ValueAnnotation* annotation = annotationOf(input);
    const bool isUnused = readers[input] == 0 || (annotation != nullptr && annotation->isUnused);
    return reached[graph_.value(input).producer] || isUnused;
  };
  for (const ValueId input : graph_.inputs()) {
    if (!isKept(input)) continue;
    main_.wires[input] = main_.graph.inputs.emplace_back(
        addValue({.type = model_.graph->type(input), .name = graph_.name(input), .annotation = annotationOf(input)}));
  }
  for (const ValueId variable : leaves(graph_, kVariable))
    main_.wires[variable] = addLeaf(variable, graph_.value(variable).variable->value());
  for (const ValueId input : model_.annotations.inputs) {
    if (isKept(input)) declareInitializedInput(input);
  }
}

void Exporter::declareInitializedInput(ValueId input) {
  const Node& leaf = graph_.producer(input);
  if (leaf.is(kConstant) && versions_.ir < kFirstIrWithDefaults) {
    main_.wires[input] = constantWire(input);
  } else if (leaf.is(kVariable)) {
    values_[main_.wires[input]].isDefault = model_.annotations.irVersion >= kFirstIrWithDefaults;
  }
}

void Exporter::declareOutputs(const ValueIds& outputs) {
  const Wires wires = outputWires(outputs);
  Wires& declared = main_.graph.outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ScopedValue origin(graph_.origin, graph_.originOf(graph_.producer(outputs[i])));
    Wire wire = wires[i];
    const bool isLeaf = wire < main_.graph.inputs.size() || values_[wire].tensor;
    const bool isTaken =
        isLeaf ? values_[wire].name != graph_.name(outputs[i]) : std::ranges::count(declared, wire) > 0;
    if (isTaken) wire = ownCopy(wire);
    values_[wire].name = graph_.name(outputs[i]);
    values_[wire].type = (outputs[i] < ownValues_ ? *model_.graph : graph_).type(outputs[i]);
    values_[wire].annotation = annotationOf(outputs[i]);
    declared.push_back(wire);
  }
}

/// Those of the model's file come first, in its order.
void Exporter::listInputs() {
  Wires listed;
  for (const ValueId input : model_.annotations.inputs) {
    const std::optional<Wire> wire = graph_.producer(input).isLeaf() ? find(input) : std::nullopt;
    if (wire && (!values_[*wire].tensor || values_[*wire].isDefault || versions_.ir < kFirstIrWithDefaults))
      listed.push_back(*wire);
  }
  main_.graph.inputs = withoutRepeats(joined(listed, main_.graph.inputs));
}

void Exporter::failIfRefused() const {
  std::vector<std::string> lines;
  for (const auto& [key, refusal] : refusals_) {
    const std::string others = refusal.count > 1 ? fmt::format(" and {} more", refusal.count - 1) : "";
    lines.push_back(fmt::format("{}{}: {}", refusal.firstNode, others, key.second));
  }
  if (lines.empty()) return;
  fail("these ops cannot be exported; choose outputs that do not need them, or save a .ddg file:\n  {}",
       fmt::join(lines, "\n  "));
}

Wire Exporter::addValue(OnnxValue value) {
  values_.push_back(std::move(value));
  return values_.size() - 1;
}

SDVariable Exporter::standIn(Wire wire, Type type) {
  const ValueId value = graph_.addParameter({.type = std::move(type)});
  scope_->wires[value] = wire;
  return graph_.handle(value);
}

std::optional<Wire> Exporter::find(ValueId value) const {
  for (const Scope* scope = scope_; scope != nullptr; scope = scope->outer) {
    if (const auto found = scope->wires.find(value); found != scope->wires.end()) return found->second;
  }
  return std::nullopt;
}

const ValueAnnotation* Exporter::annotationOf(ValueId value) const {
  const auto found = model_.annotations.values.find(value);
  return found == model_.annotations.values.end() ? nullptr : &found->second;
}

std::optional<int64_t> Exporter::sourceOpset() const {
  const bool isFromFile = !graph_.origin.gradient && model_.annotations.nodes.contains(graph_.origin.source);
  return isFromFile ? std::optional(model_.annotations.opset) : std::nullopt;
}

Wire Exporter::addLeaf(ValueId value, const Tensor& tensor) {
  const Graph& owner = value < ownValues_ ? *model_.graph : graph_;
  return addValue({.type = Type::of(tensor),
                   .name = graph_.name(value),
                   .tensor = tensor,
                   .isVariable = owner.value(value).variable != nullptr,
                   .aliases = graph_.names().aliasesOf(value),
                   .isMadeUp = isFloatArray(tensor) && !isWeight(owner, value),
                   .annotation = annotationOf(value)});
}

/// Equal constants share an initializer, but for those that the user may look for: weights, named arrays of floats,
/// and what the file has described.
Wire Exporter::constantWire(ValueId value) {
  const Tensor& tensor = *graph_.value(value).constant;
  const bool keepsName = isWeight(graph_, value) || (graph_.names().isChosen(value) && isFloatArray(tensor)) ||
                         annotationOf(value) != nullptr;
  const auto [entry, isNew] = constants_.try_emplace(keepsName ? std::to_string(value) : structureOf(tensor));
  if (isNew) entry->second = addLeaf(value, tensor);
  return entry->second;
}

SDVariable Exporter::initializer(const SDVariable& value, OnnxValue form) {
  const auto [entry, isNew] = constants_.try_emplace(fmt::format("form of {}", graph_.idOf(value)));
  if (isNew) entry->second = addValue(std::move(form));
  return standIn(entry->second, typeOf(value));
}

Wires Exporter::wiresOf(const ValueIds& values) {
  const auto isGiven = [&](ValueId value) { return graph_.value(value).constant || find(value); };
  const std::vector<NodeId> nodes = nodesUpTo(graph_, values, isGiven);
  for (const NodeId id : nodes) {
    for (const ValueId input : graph_.node(id).inputs) ++uses_[input];
  }
  for (const ValueId value : values) uses_.try_emplace(value, 1);
  for (const NodeId id : nodes) exportNode(graph_.node(id));
  return mapped(
      values, [&](ValueId value) { return graph_.value(value).constant ? constantWire(value) : find(value).value(); });
}

/// For values whose reader is no node of the graph.
Wires Exporter::outputWires(const ValueIds& values) {
  for (const ValueId value : values) ++uses_[value];
  return wiresOf(values);
}

Wire Exporter::ownCopy(Wire wire) {
  const Wire copy = addValue({values_[wire].type, "Identity"});
  scope_->graph.nodes.push_back({.op = "Identity", .inputs = {wire}, .outputs = {copy}, .origin = graph_.origin});
  return copy;
}

void Exporter::exportNode(const Node& node) {
  const ScopedValue origin(graph_.origin, graph_.originOf(node));
  Variables results;
  try {
    const Site site(*this, node, mapped(node.inputs, [&](ValueId input) { return operand(input); }));
    results = folded(site);
    if (results.empty()) results = translated(site);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error& error) {
    Refusal& refusal = refusals_[{node.op->name, error.what()}];
    if (refusal.count++ == 0) refusal.firstNode = graph_.describe(node);
    // The export goes on, to find the other ops that fail.
    results = mapped(node.outputs, [&](ValueId value) { return standIn(addValue({}), graph_.type(value)); });
  }
  ValueIds wanted;
  ValueIds given;
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (usesOf(node.outputs[i]) == 0) continue;
    wanted.push_back(node.outputs[i]);
    given.push_back(graph_.idOf(results.at(i)));
  }
  const Wires wires = outputWires(given);
  for (size_t i = 0; i < wanted.size(); ++i) bind(wanted[i], wires[i]);
}

/// The value, or a constant if it has turned out to be one.
SDVariable Exporter::operand(ValueId value) {
  const std::optional<Wire> wire = graph_.value(value).constant ? std::nullopt : find(value);
  const bool isConstant = wire && values_[*wire].tensor && !values_[*wire].isVariable && !values_[*wire].isDefault;
  return graph_.handle(isConstant ? graph_.addConstant(*values_[*wire].tensor) : value);
}

/// Computes a node of constants, unless that would make the file larger. Inference does so only for small ones.
Variables Exporter::folded(const Site& site) {
  const Node& node = site.node();
  std::vector<Tensor> inputs;
  size_t inputBytes = 0;
  for (const SDVariable& input : site.args()) {
    if (knownValue(input) == nullptr) return {};
    inputBytes += inputs.emplace_back(*knownValue(input)).bytes().size();
  }
  const auto isSmaller = [&](const Type& type) { return type.isConcrete() && bytesOf(type) <= inputBytes; };
  if ((!node.op->eval && !node.op->view) || !node.regions.empty() ||
      !std::ranges::all_of(site.resultTypes(), isSmaller)) {
    return {};
  }
  return mapped(evaluateNode(graph_, node, inputs, evaluateRegion),
                [&](const Tensor& tensor) { return graph_.handle(graph_.addConstant(tensor)); });
}

/// A result takes over the name and the type of the user's value that it stands for.
void Exporter::bind(ValueId value, Wire wire) {
  scope_->wires[value] = wire;
  OnnxValue& written = values_[wire];
  if (wire < main_.graph.inputs.size() || written.tensor) return;
  if (value < ownValues_) {
    written.name = graph_.name(value);
    written.annotation = annotationOf(value);
  }
  if (!written.type.shape && wire >= scope_->firstWire) written.type = graph_.type(value);
}

Variables Exporter::emit(OnnxNode node, const Variables& inputs, const std::vector<Type>& outputs) {
  node.inputs =
      mapped(inputs, [&](const SDVariable& input) { return input ? wiresOf({graph_.idOf(input)})[0] : kLeftOut; });
  while (!node.inputs.empty() && node.inputs.back() == kLeftOut) node.inputs.pop_back();
  node.origin = graph_.origin;

  Wires unshared;
  const std::string key = fmt::format("{}{}{}{}", node.op, node.inputs, outputs.size(), toString(node.attributes));
  Wires& wires = drawsNumbers(node) || !node.subgraphs.empty() ? unshared : scope_->computed[key];
  if (wires.empty()) {
    wires = node.outputs = mapped(outputs, [&](const Type& type) { return addValue({type, node.op}); });
    scope_->graph.nodes.push_back(std::move(node));
  }
  Variables results;
  for (size_t i = 0; i < outputs.size(); ++i) results.push_back(standIn(wires[i], outputs[i]));
  return results;
}

std::shared_ptr<OnnxGraph> Exporter::subgraph(const std::vector<Type>& parameters,
                                              const std::function<Variables(const Variables&)>& body) {
  Scope inner{.outer = scope_, .firstWire = values_.size()};
  const ScopedValue entered(scope_, &inner);
  OnnxGraph& graph = inner.graph;
  const Variables arguments = mapped(parameters, [&](const Type& type) {
    return standIn(graph.inputs.emplace_back(addValue({type, "parameter"})), type);
  });
  // Each output has to be a result of the graph's own, and no other output's.
  for (const Wire wire : outputWires(graph_.idsOf(body(arguments)))) {
    const bool isOwn = wire >= inner.firstWire + parameters.size() && !values_[wire].tensor;
    graph.outputs.push_back(isOwn && std::ranges::count(graph.outputs, wire) == 0 ? wire : ownCopy(wire));
  }
  return std::make_shared<OnnxGraph>(std::move(graph));
}

}  // namespace dodiff::onnx_export
