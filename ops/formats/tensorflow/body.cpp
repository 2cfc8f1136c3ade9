#include "ops/formats/tensorflow/body.h"

#include <algorithm>

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "ops/formats/common/dataflow/frames.h"
#include "ops/formats/common/dataflow/tensor_arrays.h"

namespace dodiff::tensorflow {
namespace {

using dataflow::Edge;
using dataflow::Kind;

/// The place of a named result, for the ops that have several names.
size_t placeOf(std::string_view name, const std::string& op) {
  static const std::vector<std::string_view> batchNorm = {
      "y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"};
  static const std::vector<std::string_view> lstm = {"i", "cs", "f", "o", "ci", "co", "h"};
  static const std::vector<std::string_view> unique = {"y", "idx", "count"};
  static const std::map<std::string_view, std::vector<std::string_view>> results = {
      {"Switch", {"output_false", "output_true"}},
      {"RefSwitch", {"output_false", "output_true"}},
      {"Merge", {"output", "value_index"}},
      {"RefMerge", {"output", "value_index"}},
      {"TensorArrayV3", {"handle", "flow"}},
      {"TensorArrayConcat", {"value", "lengths"}},
      {"TensorArrayConcatV2", {"value", "lengths"}},
      {"TensorArrayConcatV3", {"value", "lengths"}},
      {"TensorListConcat", {"tensor", "lengths"}},
      {"TensorListConcatV2", {"tensor", "lengths"}},
      {"TensorListPopBack", {"output_handle", "tensor"}},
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

bool hasResults(const wire::Node& node) {
  return node.op() != "NoOp" && node.op() != "Assert" && !node.op().starts_with("TensorArrayClose");
}

/// False for a leaf that could not be imported, which does no harm as long as nothing reads it.
bool hasSupportedType(const wire::Node& node) {
  const wire::Attribute* dtype = findAttribute(node, "dtype");
  return dtype == nullptr || !node.input().empty() || isSupported(dtype->type());
}

/// Freezing leaves one of these for each value in a cycle.
bool isLeftByFreezing(const wire::Node& node) { return node.name().starts_with("unused_control_flow_input"); }

/// The name that all versions of an op on TensorArrays share. Empty for any other op.
std::string_view arrayOpOf(std::string_view op) {
  if (!op.starts_with("TensorArray")) return "";
  return op.ends_with("V2") || op.ends_with("V3") ? op.substr(0, op.size() - 2) : op;
}

Kind kindOf(std::string_view op) {
  using enum Kind;
  static const std::map<std::string_view, Kind> kinds = {{"Const", constant},
                                                         {"Identity", identity},
                                                         {"Add", add},
                                                         {"AddV2", add},
                                                         {"Less", less},
                                                         {"LogicalAnd", logicalAnd},
                                                         {"TensorArray", newArray},
                                                         {"TensorArrayRead", readItem},
                                                         {"TensorListGetItem", readItem},
                                                         {"TensorArrayWrite", writeItem},
                                                         {"TensorListSetItem", writeItem},
                                                         {"Switch", switchOn},
                                                         {"RefSwitch", switchOn},
                                                         {"_SwitchN", switchOn},
                                                         {"Merge", merge},
                                                         {"RefMerge", merge},
                                                         {"Enter", enter},
                                                         {"RefEnter", enter},
                                                         {"Exit", exit},
                                                         {"RefExit", exit},
                                                         {"NextIteration", nextIteration},
                                                         {"RefNextIteration", nextIteration},
                                                         {"LoopCond", forward}};
  const auto found = kinds.find(arrayOpOf(op).empty() ? op : arrayOpOf(op));
  return found == kinds.end() ? other : found->second;
}

/// Without its inputs.
dataflow::Step stepFor(const wire::Node& node, size_t number, const Library& library) {
  const auto flag = [&](std::string_view name) {
    const wire::Attribute* attribute = findAttribute(node, name);
    return attribute != nullptr && attribute->b();
  };
  const wire::Attribute* frame = findAttribute(node, "frame_name");
  return {.kind = library.has(node.op()) ? Kind::other : kindOf(node.op()),
          .node = number,
          .op = node.op(),
          .name = node.name(),
          .isCheck = library.isCheck(node),
          .grows = flag("dynamic_size") || flag("resize_if_index_out_of_bounds"),
          .frame = frame != nullptr ? std::string_view(frame->s()) : ""};
}

std::vector<dataflow::ArrayOp> arrayOpsAmong(const dataflow::Steps& steps) {
  static const std::map<std::string_view, bool> writes = {
      {"TensorArrayRead", false},   {"TensorArrayGather", false}, {"TensorArrayPack", false},
      {"TensorArrayConcat", false}, {"TensorArraySize", false},   {"TensorArrayWrite", true},
      {"TensorArrayScatter", true}, {"TensorArrayUnpack", true},  {"TensorArraySplit", true}};
  // The arrays of gradients are not supported, which is reported with the other ops.
  if (std::ranges::any_of(steps, [](const dataflow::Step& step) { return step.op.starts_with("TensorArrayGrad"); })) {
    return {};
  }
  std::vector<dataflow::ArrayOp> ops;
  for (const dataflow::Step& step : steps) {
    if (const auto found = writes.find(arrayOpOf(step.op)); found != writes.end())
      ops.push_back({step.node, found->second});
  }
  return ops;
}

}  // namespace

Body::Body(const wire::Graph& graph, const Library& library) {
  for (const wire::Node& node : graph.node()) declare(node.name(), node);
  dataflow::Steps steps = connect(library);
  const std::vector<bool> isAwaited = awaitedNodes();
  dataflow::Edges results;
  for (size_t number = 0; number < size(); ++number) {
    const wire::Node& message = node(number);
    const bool isRouting = steps[number].kind == Kind::enclosed || steps[number].kind == Kind::forward;
    const bool isLeftOver = resultsRead(number) == 0 && !isAwaited[number] && hasResults(message) && !isRouting;
    if (isPlaceholder(message) ? !isLeftByFreezing(message) : isLeftOver) {
      if (hasSupportedType(message)) results.push_back({number});
    }
  }
  steps_ = std::make_unique<dataflow::Dataflow>(std::move(steps), 0, std::move(results));
}

Body::Body(const wire::Function& function, const Library& library) {
  for (const wire::Named& parameter : function.signature().input_arg()) {
    declare(parameter.name(), wire::Node::default_instance());
  }
  const size_t parameterCount = size();
  for (const wire::Node& node : function.node_def()) declare(node.name(), node);
  dataflow::Steps steps = connect(library);
  for (size_t i = 0; i < parameterCount; ++i) steps[i] = {.kind = Kind::parameter};
  std::unordered_map<std::string_view, std::string_view> returned;
  for (const wire::Function::Result& result : function.ret()) returned[result.key()] = result.value();
  dataflow::Edges results;
  for (const wire::Named& result : function.signature().output_arg()) {
    if (!returned.contains(result.name())) fail("nothing is returned as {:?}", result.name());
    results.push_back(read(returned[result.name()]));
  }
  steps_ = std::make_unique<dataflow::Dataflow>(std::move(steps), parameterCount, std::move(results));
}

void Body::declare(const std::string& name, const wire::Node& node) {
  if (!numbers_.emplace(name, size()).second) fail("the name {:?} is defined twice", name);
  nodes_.push_back({&node});
}

size_t Body::nodeNamed(std::string_view name) const {
  const auto found = numbers_.find(name);
  if (found == numbers_.end()) fail("no node is named {:?}", name);
  return found->second;
}

Edge Body::read(std::string_view input) {
  const std::vector<std::string_view> parts = absl::StrSplit(input, ':');
  Edge edge{nodeNamed(parts[0])};
  uint32_t index = 0;
  if (parts.size() > 3 || (parts.size() > 1 && !absl::SimpleAtoi(parts.back(), &index))) {
    fail("{:?} does not name a result", input);
  }
  edge.output = index + (parts.size() == 3 ? placeOf(parts[1], node(edge.step).op()) : 0);
  nodes_[edge.step].resultsRead = std::max(resultsRead(edge.step), edge.output + 1);
  return edge;
}

dataflow::Steps Body::connect(const Library& library) {
  dataflow::Steps steps;
  for (Entry& entry : nodes_) {
    const auto readInputs = [&] {
      for (const std::string_view input : entry.message->input()) {
        if (input.starts_with('^')) {
          entry.awaited.push_back(nodeNamed(input.substr(1)));
        } else {
          entry.inputs.push_back(read(input));
        }
      }
    };
    withContext([&] { return describe(*entry.message); }, readInputs);
    dataflow::Step& step = steps.emplace_back(stepFor(*entry.message, steps.size(), library));
    // No branch or loop can declare a placeholder.
    if (!isPlaceholder(*entry.message)) step.awaited = entry.awaited;
    for (size_t i = 0; i < entry.inputs.size(); ++i) {
      if (!isMessage(step.node, i)) step.inputs.push_back(entry.inputs[i]);
    }
  }
  sources_ = dataflow::Sources(steps, {Kind::identity, Kind::switchOn, Kind::enter});
  threadTensorArrays(steps, arrayOpsAmong(steps));
  functionalize(steps, dataflow::Entry::throughEnter);
  return steps;
}

/// A group of nodes that nothing waits for in turn does not make them less of a result.
std::vector<bool> Body::awaitedNodes() const {
  std::vector<bool> isAwaited(size());
  dataflow::StepIds pending;
  for (size_t number = 0; number < size(); ++number) {
    if (hasResults(node(number))) pending.push_back(number);
  }
  while (!pending.empty()) {
    const size_t waiting = pending.back();
    pending.pop_back();
    for (const size_t awaited : nodes_[waiting].awaited) {
      if (!isAwaited[awaited] && !hasResults(node(awaited))) pending.push_back(awaited);
      isAwaited[awaited] = true;
    }
  }
  return isAwaited;
}

bool Body::isMessage(size_t number, size_t input) const {
  if (node(number).op() == "Assert" || node(number).op() == "Print") return input > 0;
  // Calls and branches list the types of their last inputs, which go to their functions.
  const wire::Attribute* passed = findAttribute(node(number), "Tin");
  if (passed == nullptr) return false;
  const auto& types = passed->list().type();
  const int64_t place = static_cast<int64_t>(input) + types.size() - std::ssize(inputs(number));
  return place >= 0 && types[static_cast<int>(place)] == wire::DT_STRING;
}

std::string Body::messageOfAssert(size_t number) const {
  constexpr size_t kLongest = 500;
  std::string message;
  for (size_t i = 1; i < inputs(number).size() && message.size() < kLongest; ++i) {
    const wire::Attribute* value = findAttribute(node(producer(number, i)), "value");
    const bool isText = value != nullptr && value->tensor().string_val_size() == 1;
    if (!message.empty() && !message.ends_with(' ')) message += ' ';
    message += isText ? std::string_view(value->tensor().string_val(0)).substr(0, kLongest) : "...";
  }
  return message;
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
      [&]() -> const Body& { return bodies_.try_emplace(std::string(name), *messages_[name], *this).first->second; });
}

bool Library::isCheck(const wire::Node& node) const {
  if (node.op() == "Assert" || node.op() == "CheckNumerics" || node.op() == "CheckNumericsV2") return true;
  return std::ranges::any_of(functionsOf(node),
                             [&](std::string_view name) { return functionsWithChecks_.contains(name); });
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
