#include "ops/formats/samediff/wiring.h"

#include <algorithm>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/dataflow/frames.h"
#include "ops/formats/common/dataflow/tensor_arrays.h"
#include "ops/formats/samediff/lists.h"

namespace dodiff::nd4j {
namespace {

using dataflow::Edge;
using dataflow::Kind;
using dataflow::Step;
using dataflow::Steps;

Kind kindOf(std::string_view op) {
  using enum Kind;
  static const std::map<std::string_view, Kind> kinds = {{"identity", identity}, {"add", add},
                                                         {"less", less},         {"boolean_and", logicalAnd},
                                                         {"and", logicalAnd},    {"switch", switchOn},
                                                         {"merge", merge},       {"enter", enter},
                                                         {"exit", exit},         {"next_iteration", nextIteration},
                                                         {"loop_cond", forward}};
  if (const ListOp* list = findListOp(op)) return list->kind;
  const auto found = kinds.find(op);
  return found == kinds.end() ? other : found->second;
}

std::string_view frameOf(const flat::Node& node) {
  for (const flat::Property* property : tablesOf(node.properties())) {
    const auto* texts = property->strings();
    if (viewOf(property->name()) == "frameName" && texts != nullptr && texts->size() == 1) return viewOf(texts->Get(0));
  }
  return "";
}

/// Without its inputs.
Step stepFor(const flat::Node& node, size_t number) {
  const std::string_view op = viewOf(node.op());
  const Kind kind = kindOf(op);
  return {.kind = kind,
          .node = number,
          .op = op,
          .name = viewOf(node.name()),
          .isCheck = op == "Assert",
          .grows = kind == Kind::newArray,
          .frame = kind == Kind::enter ? frameOf(node) : ""};
}

/// Appends a step that passes on the value once those steps have run.
Edge gated(Steps& steps, const Edge& value, dataflow::StepIds awaited) {
  const Step& source = steps[value.step];
  steps.push_back(
      {.kind = Kind::forward, .op = source.op, .name = source.name, .inputs = {value}, .awaited = std::move(awaited)});
  return {steps.size() - 1};
}

}  // namespace

Wiring::Wiring(const flat::Graph& file) : nodes_(tablesOf(file.nodes())), results_(nodes_.size()) {
  Steps steps;
  std::map<int32_t, size_t> producers;
  for (const flat::Node* node : nodes_) {
    checkCancelled();
    if (!producers.emplace(node->id(), steps.size()).second) fail("two ops have the id {}", node->id());
    steps.push_back(stepFor(*node, steps.size()));
  }
  const std::vector<const flat::Variable*> variables = tablesOf(file.variables());
  for (const flat::Variable* variable : variables) {
    withContext([&] { return fmt::format("variable {:?}", textOf(variable->name())); },
                [&] { declare(*variable, producers, steps); });
  }
  addControlInputs(variables, steps);
  for (size_t node = 0; node < nodes_.size(); ++node) {
    steps[node].inputs = withContext([&] { return describe(steps[node]); }, [&] { return inputsOf(node); });
    if (std::ranges::count(results_[node], nullptr) > 0 || results_[node].empty()) {
      fail("{}: it has no result {}", describe(steps[node]),
           std::ranges::find(results_[node], nullptr) - results_[node].begin());
    }
  }
  restorePivots(steps);
  threadLists(steps);
  functionalize(steps, dataflow::Entry::anyWay);

  const auto isKept = [&](size_t step) {
    return step < nodes_.size() && steps[step].kind != Kind::enclosed && steps[step].kind != Kind::forward;
  };
  for (const auto& [key, value] : values_) {
    if (isKept(value.step) && !isRead_.contains(key) && !givesList(value.step)) outputs_.push_back(value);
  }
  dataflow::Edges results;
  for (size_t node = 0; node < nodes_.size(); ++node) {
    if (isKept(node)) results.push_back({node});
  }
  steps_ = std::make_unique<dataflow::Dataflow>(std::move(steps), 0, std::move(results));
}

std::set<std::string_view> Wiring::names() const {
  const auto names = std::views::keys(names_);
  return {names.begin(), names.end()};
}

void Wiring::count(size_t entries) {
  checkCancelled();
  checkLimit(&Limits::expandedNodes, entryCount_ += entries, "the file would expand to");
}

Wiring::Key Wiring::keyOf(const flat::ValueId* id) {
  if (id == nullptr) fail("it has no id");
  return {id->producer(), id->result()};
}

void Wiring::declare(const flat::Variable& variable, const std::map<int32_t, size_t>& producers, Steps& steps) {
  checkCancelled();
  const Key key = keyOf(variable.id());
  if (isStringType(variable.dtype()) && variable.kind() == flat::Kind_Constant) {
    strings_.insert(key);
    return;
  }
  Edge value{steps.size()};
  if (variable.kind() == flat::Kind_Result) {
    const auto producer = producers.find(key.first);
    if (producer == producers.end() || key.second < 0) fail("no op computes {:?}", viewOf(variable.name()));
    value = {producer->second, static_cast<size_t>(key.second)};
    std::vector<const flat::Variable*>& results = results_[value.step];
    if (value.output >= results.size()) {
      count(value.output - results.size());
      results.resize(value.output + 1);
    }
    results[value.output] = &variable;
  } else {
    leaves_[value.step] = &variable;
    steps.push_back({.kind = Kind::parameter, .op = "variable", .name = viewOf(variable.name())});
  }
  if (!names_.emplace(viewOf(variable.name()), value.step).second) fail("the name is defined twice");
  if (!values_.emplace(key, value).second) fail("another variable has the same id");
}

/// A name that no variable has is left over from a renaming.
dataflow::StepIds Wiring::stepsNamed(const flatbuffers::Vector<flatbuffers::Offset<flatbuffers::String>>* names) {
  dataflow::StepIds steps;
  for (const flatbuffers::String* name : tablesOf(names)) {
    count(1);
    if (const auto found = names_.find(viewOf(name)); found != names_.end()) steps.push_back(found->second);
  }
  return steps;
}

void Wiring::addControlInputs(const std::vector<const flat::Variable*>& variables, Steps& steps) {
  for (size_t node = 0; node < nodes_.size(); ++node) {
    steps[node].awaited =
        joined(stepsNamed(nodes_[node]->control_inputs()), stepsNamed(nodes_[node]->control_variables()));
  }
  for (const flat::Variable* variable : variables) {
    const auto value = values_.find(keyOf(variable->id()));
    const dataflow::StepIds awaited = stepsNamed(variable->control_inputs());
    if (awaited.empty() || value == values_.end()) continue;
    const size_t step = value->second.step;
    if (step < nodes_.size()) {
      steps[step].awaited = joined(std::move(steps[step].awaited), awaited);
    } else {
      value->second = gated(steps, value->second, awaited);
    }
  }
}

dataflow::Edges Wiring::inputsOf(size_t node) {
  const std::string_view op = viewOf(nodes_[node]->op());
  dataflow::Edges inputs;
  for (const flat::ValueId* input : tablesOf(nodes_[node]->inputs())) {
    if (strings_.contains(keyOf(input))) {
      if (op == "Assert" && !inputs.empty()) continue;
      fail("its input {} holds strings, which are not supported", inputs.size());
    }
    const auto found = values_.find(keyOf(input));
    if (found == values_.end()) fail("nothing defines its input {}", inputs.size());
    // Since 2022, whileLoop leaves a counter that is merged with itself, and never counts.
    if (op == "merge" && found->second.step == node) continue;
    isRead_.insert(found->first);
    inputs.push_back(found->second);
  }
  return inputs;
}

/// SameDiff's first importer dropped the control inputs that tie constants to a side of a branch. TensorFlow names the
/// pivots after the Merge's scope, and lists the false side first.
void Wiring::restorePivots(Steps& steps) const {
  for (size_t node = 0; node < nodes_.size(); ++node) {
    if (steps[node].kind != Kind::merge || steps[node].inputs.size() != 2) continue;
    const std::string_view scope = steps[node].name.substr(0, steps[node].name.rfind('/') + 1);
    for (size_t side = 0; const std::string_view name : {"switch_f", "switch_t"}) {
      if (const auto pivot = names_.find(fmt::format("{}{}", scope, name)); pivot != names_.end()) {
        const Edge input = gated(steps, steps[node].inputs[side], {pivot->second});
        steps[node].inputs[side] = input;
      }
      ++side;
    }
  }
}

void Wiring::threadLists(Steps& steps) {
  std::vector<dataflow::ArrayOp> ops;
  for (size_t node = 0; node < nodes_.size(); ++node) {
    const ListOp* op = findListOp(steps[node].op);
    if (op == nullptr) continue;
    if (op->writes) listOps_.insert(node);
    if (op->kind == Kind::newArray) continue;
    ops.push_back({node, op->writes, op->writes || steps[node].inputs.size() > 1 + op->operands});
  }
  threadTensorArrays(steps, ops);
}

}  // namespace dodiff::nd4j
