#include "graph/graph.h"

#include <algorithm>
#include <ranges>

#include "graph/infer.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/special_members.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/polynomial.h"

namespace dodiff {

const OpDef kPlaceholder{.name = "placeholder"};
const OpDef kVariable{.name = "variable"};
const OpDef kConstant{.name = "constant"};
const OpDef kSizeValue{.name = "size_value"};

namespace {

std::string describeNode(const Node& node, const std::string& name) {
  if (node.origin.source.empty()) return fmt::format("{} {:?}", node.op->name, name);
  return fmt::format("{} {}{:?}", node.op->name, node.origin.gradient ? "in the gradient of " : "", node.origin.source);
}

/// A node that `rollBack` keeps, between its removal and its insertion with new ids.
struct DetachedNode {
  Node node;
  std::vector<Value> results;
  std::vector<std::string> names;
  std::vector<bool> isChosen;
};

/// Of the nodes that produce the values from `first` on, those that `roots` need, in reverse order.
std::vector<DetachedNode> neededTail(const Graph& graph, ValueId first, std::span<const ValueId> roots) {
  const NodeId start = graph.value(first).producer;
  std::vector<bool> needed(graph.nodes().size() - start);
  const auto need = [&](ValueId value) {
    if (value >= first) needed[graph.value(value).producer - start] = true;
  };
  std::ranges::for_each(roots, need);
  std::vector<DetachedNode> tail;
  for (auto index = static_cast<NodeId>(needed.size()); index-- > 0;) {
    if (!needed[index]) continue;
    DetachedNode& detached = tail.emplace_back(DetachedNode{.node = graph.node(start + index)});
    std::ranges::for_each(detached.node.inputs, need);
    for (const ValueId output : detached.node.outputs) {
      detached.results.push_back(graph.value(output));
      detached.names.push_back(graph.name(output));
      detached.isChosen.push_back(graph.names().isChosen(output));
    }
  }
  return tail;
}

/// Keeps the items with these indices, in this order. It works in place, and takes time for the items that move.
template <class T>
void keepInOrder(StableVector<T>& items, std::span<const uint32_t> order) {
  std::vector<bool> isKept(items.size());
  for (const uint32_t index : order) isKept[index] = true;
  // An item whose place is taken before its turn waits here.
  absl::flat_hash_map<uint32_t, T> waiting;
  for (uint32_t place = 0; place < order.size(); ++place) {
    const uint32_t from = order[place];
    isKept[from] = false;
    if (from == place) continue;
    if (isKept[place]) waiting.emplace(place, std::move(items[place]));
    items[place] = from > place ? std::move(items[from]) : std::move(waiting.extract(from).mapped());
  }
  items.truncate(order.size());
}

}  // namespace

bool Value::isKnownWhenBound() const {
  return constant || slot || (!elements.empty() && std::ranges::all_of(elements, isBindable));
}

Graph::Graph() = default;
DODIFF_DEFINE_SPECIAL_MEMBERS(Graph);

ValueId Graph::addPlaceholder(Type type) {
  for (const Dim& dim : type.shape.value_or(Shape{})) {
    if (dim.isNumber() ? dim.number() < 0 : !dim.name() && !hasUnknown(dim) && !isBindable(dim)) {
      fail("a placeholder cannot be {}: each size must be a count, a name or unknown, and {} is not", type, dim);
    }
  }
  checkShape(type);
  return appendLeaf(kPlaceholder, {.type = std::move(type)});
}

ValueId Graph::addParameter(Value facts) { return appendLeaf(kPlaceholder, std::move(facts)); }

ValueId Graph::addVariable(std::shared_ptr<StoredVariable> variable) {
  return appendLeaf(kVariable, {.type = variable->type(), .variable = std::move(variable)});
}

ValueId Graph::addConstant(const Tensor& tensor) {
  return appendLeaf(kConstant, {.type = Type::of(tensor), .constant = retained(tensor)});
}

ValueId Graph::addKnown(const Value& facts) {
  if (facts.constant) return addConstant(*facts.constant);
  return appendLeaf(kSizeValue, {.type = facts.type, .elements = facts.elements, .slot = facts.slot});
}

const Node& Graph::add(const OpDef& op, ValueIds inputs, const Attributes& attributes, std::vector<Region> regions) {
  Node node{.op = &op, .inputs = std::exchange(inputs, {}), .regions = std::move(regions), .origin = origin};
  const std::string stem = scope + op.name;
  std::vector<Value> results = withContext([&] { return describeNode(node, names_.unused(stem)); },
                                           [&] {
                                             node.attributes = op.attributes.overriddenBy(attributes);
                                             return inferResults(*this, node);
                                           });
  checkGrowth(node, results.size());
  return append(std::move(node), std::move(results), {&stem, 1});
}

const Node& Graph::addCopy(const Graph& source, const Node& node, ValueIds inputs) {
  // Inference is skipped if the same is known about the new inputs as about the old ones.
  const bool unchanged = std::ranges::equal(inputs, node.inputs, [&](ValueId mine, ValueId theirs) {
    return knowsTheSame(value(mine), source.value(theirs));
  });
  Node copy{node.op, std::exchange(inputs, {}), node.attributes, node.regions, node.origin, {}, node.kernel};
  std::vector<Value> results =
      unchanged ? mapped(node.outputs, [&](ValueId output) { return source.value(output); })
                : withContext([&] { return source.describe(node); }, [&] { return inferResults(*this, copy); });
  if (results.size() != node.outputs.size())
    fail("{}: it has {} results, but {} for these operands", source.describe(node), node.outputs.size(),
         results.size());
  return appendCopy(source, node, std::move(copy), std::move(results));
}

const Node& Graph::addCopyOfSameTypes(const Graph& source, const Node& node, const ValueIds& inputs) {
  return appendCopy(source, node, {node.op, inputs, node.attributes, node.regions, node.origin, {}, node.kernel},
                    mapped(node.outputs, [&](ValueId output) { return Value{.type = source.type(output)}; }));
}

const Node& Graph::appendCopy(const Graph& source, const Node& original, Node copy, std::vector<Value> results) {
  const auto stems = mapped(original.outputs, [&](ValueId output) { return source.name(output); });
  checkGrowth(copy, results.size());
  const Node& added = append(std::move(copy), std::move(results), stems);
  for (size_t i = 0; i < stems.size(); ++i) {
    names_.setAliases(added.outputs.at(i), source.names_.aliasesOf(original.outputs[i]));
    if (!source.names_.isChosen(original.outputs[i])) continue;
    const bool isFree = name(added.outputs.at(i)) == stems[i] || !names_.isChosen(names_.find(stems[i]).value());
    if (isFree) names_.choose(added.outputs[i], stems[i]);
  }
  return added;
}

ValueIds Graph::rollBack(ValueId first, std::span<const ValueId> kept) {
  ValueIds result(kept.begin(), kept.end());
  if (first == values_.size()) return result;
  std::vector<DetachedNode> tail = neededTail(*this, first, kept);
  ValueIds newIds(values_.size() - first);
  const auto renumber = [&](ValueId& id) { id = id < first ? id : newIds[id - first]; };

  nodes_.truncate(values_[first].producer);
  values_.truncate(first);
  names_.truncate(first);
  for (ValueIds* list : {&inputs_, &outputs_}) std::erase_if(*list, [&](ValueId id) { return id >= first; });

  for (auto& [node, results, names, isChosen] : tail | std::views::reverse) {
    std::ranges::for_each(node.inputs, renumber);
    const ValueIds oldIds = std::exchange(node.outputs, {});
    const Node& added = append(std::move(node), std::move(results), names);
    for (size_t i = 0; i < oldIds.size(); ++i) {
      newIds[oldIds[i] - first] = added.outputs[i];
      if (isChosen[i]) names_.choose(added.outputs[i], names[i]);
    }
  }
  std::ranges::for_each(result, renumber);
  return result;
}

void Graph::setLeaves(const std::map<ValueId, Value>& leaves) {
  for (const auto& [id, leaf] : leaves) {
    Node& node = nodes_[values_[id].producer];
    node.op = leaf.variable ? &kVariable : &kConstant;
    setResults(node, {leaf});
  }
  for (NodeId id = 0; id < nodes_.size(); ++id) redirect(id, std::identity());
  changed_.clear();
}

void Graph::substitute(const std::function<void(Value&)>& rewrite) {
  std::ranges::for_each(values_, rewrite);
  for (Node& node : nodes_) {
    if (node.is(kSizeValue) && values_[node.outputs[0]].constant) node.op = &kConstant;
    for (Region& region : node.regions) {
      const auto copy = std::make_shared<Graph>(*region);
      copy->substitute(rewrite);
      region = copy;
    }
  }
}

void Graph::redirect(NodeId id, const std::function<ValueId(ValueId)>& replacementOf) {
  checkCancelled();
  Node& node = nodes_[id];
  const auto hasChanged = [&](ValueId value) { return value < changed_.size() && changed_[value]; };
  bool isStale = false;
  for (ValueId& input : node.inputs) {
    const ValueId old = std::exchange(input, replacementOf(input));
    isStale = isStale || hasChanged(old) || (input != old && !knowsTheSame(values_[input], values_[old]));
  }
  if (isStale) setResults(node, withContext([&] { return describe(node); }, [&] { return inferResults(*this, node); }));
}

void Graph::setResults(const Node& node, std::vector<Value> results) {
  if (results.size() != node.outputs.size()) fail("{}: the number of its results has changed", describe(node));
  changed_.resize(values_.size());
  for (size_t i = 0; const ValueId id : node.outputs) {
    Value& result = results[i++];
    if (!knowsTheSame(result, values_[id])) changed_[id] = true;
    result.producer = values_[id].producer;
    result.serial = values_[id].serial;
    values_[id] = std::move(result);
  }
}

void Graph::rearrange(std::span<const NodeId> order) {
  ValueIds newIds(values_.size(), UINT32_MAX);
  ValueIds valueOrder;
  for (NodeId place = 0; place < order.size(); ++place) {
    Node& node = nodes_[order[place]];
    for (ValueId& input : node.inputs) input = newIds[input];
    for (ValueId& output : node.outputs) {
      values_[output].producer = place;
      newIds[output] = static_cast<ValueId>(valueOrder.size());
      valueOrder.push_back(std::exchange(output, newIds[output]));
    }
  }
  keepInOrder(nodes_, order);
  keepInOrder(values_, valueOrder);
  names_.renumber(newIds, static_cast<ValueId>(values_.size()));
  for (ValueIds* list : {&inputs_, &outputs_}) std::ranges::for_each(*list, [&](ValueId& id) { id = newIds[id]; });
  changed_.clear();
}

void Graph::checkGrowth(const Node& node, size_t results) const {
  checkCancelled();
  checkLimit(&Limits::nodes, values_.size() + results, "the graph would have");
  for (const Region& region : node.regions) checkLimit(&Limits::nesting, region->depth_ + 1, "its regions would nest");
}

const Node& Graph::append(Node node, std::vector<Value> results, std::span<const std::string> stems) {
  for (size_t i = 0; i < results.size(); ++i) {
    node.outputs.push_back(static_cast<ValueId>(values_.size()));
    results[i].producer = static_cast<NodeId>(nodes_.size());
    results[i].serial = nextSerial_++;
    values_.push_back(std::move(results[i]));
    names_.append(stems[std::min(i, stems.size() - 1)]);
  }
  for (const Region& region : node.regions) depth_ = std::max(depth_, region->depth_ + 1);
  if (node.is(kPlaceholder)) inputs_.push_back(node.outputs[0]);
  return nodes_.push_back(std::move(node));
}

ValueId Graph::appendLeaf(const OpDef& op, Value value) {
  const std::string stem = scope + op.name;
  checkGrowth({}, 1);
  return append({.op = &op, .origin = origin}, {std::move(value)}, {&stem, 1}).outputs[0];
}

Origin Graph::originOf(const Node& node) const {
  return node.origin.source.empty() ? Origin{name(node.outputs[0]), node.origin.gradient} : node.origin;
}

std::string Graph::describe(const Node& node) const { return describeNode(node, name(node.outputs[0])); }

SDVariable Graph::handle(ValueId id) {
  SDVariable variable;
  variable.graph_ = std::shared_ptr<Graph>(weak_from_this().lock(), this);
  variable.id_ = id;
  variable.serial_ = values_[id].serial;
  return variable;
}

Graph& Graph::of(const SDVariable& variable) {
  if (!variable) fail("this SDVariable is empty: nothing was assigned to it");
  Graph& graph = *variable.graph_;
  if (graph.find(variable)) return graph;
  if (variable.serial_ < graph.firstSerial_) fail("this SDVariable is gone: its value is no longer in the graph");
  fail("this SDVariable was made inside a branch, a loop or a gradient rule, and is gone; return it from there");
}

std::optional<ValueId> Graph::find(const SDVariable& variable) const {
  if (variable.id_ < values_.size() && values_[variable.id_].serial == variable.serial_) return variable.id_;
  if (!inherited_) return std::nullopt;
  const auto found = inherited_->find(variable.serial_);
  return found == inherited_->end() ? std::nullopt : std::optional(found->second);
}

void Graph::inheritHandles(const Graph& old, const std::function<std::optional<ValueId>(ValueId)>& copyOf) {
  firstSerial_ = nextSerial_ = old.nextSerial_;
  for (Value& value : values_) value.serial = nextSerial_++;
  absl::flat_hash_map<uint32_t, ValueId> inherited;
  const auto inherit = [&](uint32_t serial, ValueId oldId) {
    const std::optional<ValueId> id = copyOf(oldId);
    if (id && inherited.emplace(serial, *id).second) values_[*id].serial = serial;
  };
  if (old.inherited_) {
    for (const auto& [serial, id] : *old.inherited_) inherit(serial, id);
  }
  for (ValueId id = 0; id < old.valueCount(); ++id) inherit(old.value(id).serial, id);
  inherited_ = std::make_shared<const decltype(inherited)>(std::move(inherited));
}

Variables Graph::handles(std::span<const ValueId> ids) {
  Variables variables(ids.size());
  std::ranges::transform(ids, variables.begin(), [&](ValueId id) { return handle(id); });
  return variables;
}

ValueId Graph::idOf(const SDVariable& variable) const {
  if (&of(variable) != this) fail("{:?} belongs to another graph", variable.name());
  return find(variable).value();
}

ValueIds Graph::idsOf(std::span<const SDVariable> variables) const {
  ValueIds ids(variables.size());
  std::ranges::transform(variables, ids.begin(), [&](const SDVariable& variable) { return idOf(variable); });
  return ids;
}

ValueId Graph::resolve(const VariableRef& reference) const {
  if (const auto* variable = std::get_if<SDVariable>(&reference.content())) return idOf(*variable);
  const auto& name = std::get<std::string>(reference.content());
  const std::optional<ValueId> id = names_.find(name);
  if (!id) fail("the graph has no value named {:?}{}", name, names_.suggestionFor(name));
  return *id;
}

ValueIds Graph::resolve(const VariableList& references) const {
  ValueIds ids;
  for (const VariableRef& reference : references.items()) ids.push_back(resolve(reference));
  return ids;
}

}  // namespace dodiff
