#include "ops/formats/tensorflow/body.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "ops/formats/common/steps.h"

namespace dodiff::tensorflow {
namespace {

/// The place of a named result, for the ops that have several names.
size_t placeOf(std::string_view name, const std::string& op) {
  static const std::vector<std::string_view> batchNorm = {
      "y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"};
  static const std::vector<std::string_view> lstm = {"i", "cs", "f", "o", "ci", "co", "h"};
  static const std::vector<std::string_view> unique = {"y", "idx", "count"};
  static const std::map<std::string_view, std::vector<std::string_view>> results = {
      {"BlockLSTM", lstm},
      {"BlockLSTMV2", lstm},
      {"LSTMBlockCell", lstm},
      {"GRUBlockCell", {"r", "u", "c", "h"}},
      {"CTCGreedyDecoder", {"decoded_indices", "decoded_values", "decoded_shape", "log_probability"}},
      {"Unique", unique},
      {"UniqueV2", unique},
      {"UniqueWithCounts", unique},
      {"UniqueWithCountsV2", unique},
      {"ListDiff", {"out", "idx"}},
      {"LogMatrixDeterminant", {"sign", "log_abs_determinant"}},
      {"Lu", {"lu", "p"}},
      {"Qr", {"q", "r"}},
      {"Svd", {"s", "u", "v"}},
      {"SelfAdjointEigV2", {"e", "v"}},
      {"NonMaxSuppressionV4", {"selected_indices", "valid_outputs"}},
      {"NonMaxSuppressionV5", {"selected_indices", "selected_scores", "valid_outputs"}},
      {"CombinedNonMaxSuppression", {"nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"}},
      {"SparseReshape", {"output_indices", "output_shape"}},
      {"SparseFillEmptyRows", {"output_indices", "output_values", "empty_row_indicator", "reverse_index_map"}},
      {"RaggedRange", {"rt_nested_splits", "rt_dense_values"}},
      {"MaxPoolWithArgmax", {"output", "argmax"}},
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
  const auto noteControlInputs = [&](size_t step) {
    for (const size_t awaited : awaitedBy(step)) isAwaited[awaited] = true;
  };
  for (size_t step = 0; step < size(); ++step) {
    if (hasResults(node(step))) noteControlInputs(step);
  }
  // A group of nodes that nothing waits for in turn does not make them less of a result.
  for (size_t step = size(); step-- > 0;) {
    if (!hasResults(node(step)) && isAwaited[step]) noteControlInputs(step);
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

bool Body::isMessage(size_t step, size_t input) const {
  if (node(step).op() == "Assert" || node(step).op() == "Print") return input > 0;
  // Calls and branches list the types of their last inputs, which go to their functions.
  const wire::Attribute* passed = findAttribute(node(step), "Tin");
  if (passed == nullptr) return false;
  const auto& types = passed->list().type();
  const int64_t place = static_cast<int64_t>(input) + types.size() - std::ssize(inputs(step));
  return place >= 0 && types[static_cast<int>(place)] == wire::DT_STRING;
}

std::vector<size_t> Body::awaitedBy(size_t step) const {
  std::vector<size_t> awaited;
  for (const std::string_view input : node(step).input()) {
    if (!input.starts_with('^')) continue;
    awaited.push_back(withContext([&] { return describe(node(step)); }, [&] { return stepNamed(input.substr(1)); }));
  }
  return awaited;
}

std::vector<size_t> Body::producersFor(size_t step) const {
  std::vector<size_t> producers;
  for (size_t i = 0; i < inputs(step).size(); ++i) {
    if (!isMessage(step, i)) producers.push_back(inputs(step)[i].step);
  }
  return producers;
}

std::vector<size_t> Body::inOrder(const Edges& edges,
                                  const std::function<std::vector<size_t>(size_t)>& stepsBefore) const {
  return dependencyOrder(size(), mapped(edges, [](const Edge& edge) { return edge.step; }), [&](size_t step) {
    return mapped(stepsBefore(step), [&](size_t before) { return Dependency{before, node(before).name()}; });
  });
}

std::vector<size_t> Body::neededFor(const Edges& edges, const std::function<bool(size_t)>& isGiven) const {
  return inOrder(edges,
                 [&](size_t step) { return isGiven && isGiven(step) ? std::vector<size_t>() : producersFor(step); });
}

std::vector<size_t> Body::upstreamOf(const Edges& edges) const {
  return inOrder(edges, [&](size_t step) { return joined(producersFor(step), awaitedBy(step)); });
}

Library::Library(const wire::Library& library) {
  for (const wire::Function& function : library.function()) messages_[function.signature().name()] = &function;
  std::map<std::string_view, std::vector<std::string_view>> callers;
  std::vector<std::string_view> found;
  for (const auto& [name, function] : messages_) {
    for (const wire::Node& node : function->node_def()) {
      if (isCheck(node)) found.push_back(name);
      for (const std::string_view callee : functionsOf(node)) callers[callee].push_back(name);
    }
  }
  while (!found.empty()) {
    const std::string_view name = found.back();
    found.pop_back();
    if (functionsWithChecks_.insert(name).second) found.insert(found.end(), callers[name].begin(), callers[name].end());
  }
}

const Body& Library::at(std::string_view name) {
  if (!has(name)) fail("the file has no function {:?}", name);
  return withContext(
      [&] { return fmt::format("function {:?}", name); },
      [&]() -> const Body& { return bodies_.try_emplace(std::string(name), *messages_[name]).first->second; });
}

bool Library::isCheck(const wire::Node& node) const {
  if (node.op() == "Assert" || node.op() == "CheckNumerics" || node.op() == "CheckNumericsV2") return true;
  return std::ranges::any_of(functionsOf(node),
                             [&](std::string_view name) { return functionsWithChecks_.contains(name); });
}

Edges Library::checksIn(const Body& function) const {
  Edges checks;
  for (size_t step = function.parameterCount(); step < function.size(); ++step) {
    if (isCheck(function.node(step))) checks.push_back({step});
  }
  return checks;
}

std::vector<std::string_view> Library::functionsOf(const wire::Node& node) const {
  std::vector<std::string_view> names;
  if (has(node.op())) names.emplace_back(node.op());
  for (const wire::NamedAttribute& attribute : node.attr()) {
    if (attribute.value().has_func() && !attribute.key().starts_with('_'))
      names.emplace_back(attribute.value().func().name());
  }
  return names;
}

}  // namespace dodiff::tensorflow
