#include "ops/tensorflow/body.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "graph/fail.h"
#include "ops/import/steps.h"

namespace dodiff::tensorflow {
namespace {

/// The place of a named result, for the ops that have several names.
size_t placeOf(std::string_view name, const std::string& op) {
  static const std::vector<std::string_view> batchNorm = {
      "y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"};
  static const std::map<std::string_view, std::vector<std::string_view>> results = {
      {"FusedBatchNorm", batchNorm},
      {"FusedBatchNormV2", batchNorm},
      {"FusedBatchNormV3", batchNorm},
      {"TopKV2", {"values", "indices"}},
      {"SoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
      {"SparseSoftmaxCrossEntropyWithLogits", {"loss", "backprop"}},
  };
  const auto found = results.find(op);
  return found == results.end() ? 0 : std::ranges::find(found->second, name) - found->second.begin();
}

bool hasResults(const wire::Node& node) { return node.op() != "NoOp" && node.op() != "Assert"; }

/// False for a leaf that could not be imported, which does no harm as long as nothing reads it.
bool hasSupportedType(const wire::Node& node) {
  const wire::Attribute* dtype = findAttribute(node, "dtype");
  return dtype == nullptr || !node.input().empty() || isSupported(dtype->type());
}

}  // namespace

Body::Body(const wire::Graph& graph) {
  for (const wire::Node& node : graph.node()) declare(node.name(), node);
  connect();
  std::vector<bool> isAwaited(size());
  const auto noteControlInputs = [&](const wire::Node& node) {
    for (const std::string_view input : node.input()) {
      if (!input.starts_with('^')) continue;
      isAwaited[withContext([&] { return describe(node); }, [&] { return stepNamed(input.substr(1)); })] = true;
    }
  };
  for (const wire::Node& node : graph.node()) {
    if (hasResults(node)) noteControlInputs(node);
  }
  // A group of nodes that nothing waits for in turn does not make them less of a result.
  for (size_t step = size(); step-- > 0;) {
    if (!hasResults(node(step)) && isAwaited[step]) noteControlInputs(node(step));
  }
  for (size_t step = 0; step < size(); ++step) {
    const bool isLeftOver = resultsRead(step) == 0 && !isAwaited[step] && hasResults(node(step));
    if ((isLeftOver || isPlaceholder(node(step))) && hasSupportedType(node(step))) results_.push_back({step});
  }
}

Body::Body(const wire::Function& function) : parameterCount_(function.signature().input_arg_size()) {
  for (const wire::Named& parameter : function.signature().input_arg()) {
    declare(parameter.name(), wire::Node::default_instance());
  }
  for (const wire::Node& node : function.node_def()) declare(node.name(), node);
  connect();
  std::unordered_map<std::string_view, std::string_view> returned;
  for (const wire::Function::Result& result : function.ret()) returned[result.key()] = result.value();
  for (const wire::Named& result : function.signature().output_arg()) {
    if (!returned.contains(result.name())) fail("nothing is returned as {:?}", result.name());
    results_.push_back(read(returned[result.name()]));
  }
}

void Body::declare(const std::string& name, const wire::Node& node) {
  if (!numbers_.emplace(name, size()).second) fail("the name {:?} is defined twice", name);
  steps_.push_back({&node});
}

size_t Body::stepNamed(std::string_view name) const {
  const auto found = numbers_.find(name);
  if (found == numbers_.end()) fail("no node is named {:?}", name);
  return found->second;
}

Edge Body::read(std::string_view input) {
  const std::vector<std::string_view> parts = absl::StrSplit(input, ':');
  Edge edge{stepNamed(parts[0])};
  uint32_t index = 0;
  if (parts.size() > 3 || (parts.size() > 1 && !absl::SimpleAtoi(parts.back(), &index))) {
    fail("{:?} does not name a result", input);
  }
  edge.output = index + (parts.size() == 3 ? placeOf(parts[1], node(edge.step).op()) : 0);
  steps_[edge.step].resultsRead = std::max(resultsRead(edge.step), edge.output + 1);
  return edge;
}

void Body::connect() {
  Edges all;
  for (Step& step : steps_) {
    all.push_back({all.size()});
    for (const std::string& input : step.node->input()) {
      if (input.starts_with('^')) continue;
      step.inputs.push_back(withContext([&] { return describe(*step.node); }, [&] { return read(input); }));
    }
  }
  for (const size_t step : neededFor(all)) {
    if (node(step).op() == "Identity" && inputs(step).size() == 1) steps_[step].passesOn = sourceOf(inputs(step)[0]);
  }
}

std::vector<size_t> Body::neededFor(const Edges& edges, const std::function<bool(size_t)>& isGiven) const {
  std::vector<size_t> roots;
  for (const Edge& edge : edges) roots.push_back(edge.step);
  return dependencyOrder(size(), roots, [&](size_t step) {
    std::vector<Dependency> dependencies;
    if (isGiven && isGiven(step)) return dependencies;
    for (const Edge& input : inputs(step)) dependencies.push_back({input.step, node(input.step).name()});
    return dependencies;
  });
}

Library::Library(const wire::Library& library) {
  for (const wire::Function& function : library.function()) messages_[function.signature().name()] = &function;
}

const Body& Library::at(const std::string& name) {
  if (!has(name)) fail("the file has no function {:?}", name);
  return withContext([&] { return fmt::format("function {:?}", name); },
                     [&]() -> const Body& { return bodies_.try_emplace(name, *messages_[name]).first->second; });
}

}  // namespace dodiff::tensorflow
