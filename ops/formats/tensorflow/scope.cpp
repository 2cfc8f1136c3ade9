#include "ops/formats/tensorflow/scope.h"

#include <algorithm>
#include <set>

#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "ops/formats/common/dataflow/loops.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/support/family.h"

namespace dodiff::tensorflow {
namespace {

using dataflow::Routine;
using dataflow::Step;

/// Whether an attribute changes no result: it repeats what the operands tell, or is about speed, checks or devices.
bool isHint(const wire::Node& node, std::string_view name) {
  static const std::set<std::string_view> hints = {
      "N",        "config",       "config_proto",     "executor_type",
      "grad_a",   "grad_b",       "grad_x",           "grad_y",
      "seed",     "seed2",        "use_cudnn_on_gpu", "validate_indices",
      "message",  "num_elements", "output_shapes",    "incompatible_shape_error",
      "summarize"};
  const wire::Attribute& attribute = attributeOf(node, name);
  return hints.contains(name) || attribute.has_type() || attribute.has_shape() || !attribute.list().type().empty() ||
         (attribute.has_list() && attribute.list().ByteSizeLong() == 0);
}

/// TensorFlow computes sizes in i32, and a graph knows expressions over sizes only in i64. So these ops work on the
/// latter where they can, and their results are narrowed again.
bool widenSizes(const wire::Node& node, Variables& inputs) {
  static const std::set<std::string_view> arithmetic = {"Add",          "AddV2", "Sub",      "Mul",
                                                        "Identity",     "Pack",  "Unpack",   "ConcatV2",
                                                        "StridedSlice", "Slice", "GatherV2", "ExpandDims"};
  const auto isSize = [](const SDVariable& x) { return asSizes(x).dataType() != x.dataType(); };
  const auto isNarrow = [](const SDVariable& x) { return x.dataType() == DType::i32; };
  if (!arithmetic.contains(node.op()) || !std::ranges::any_of(inputs, isSize) ||
      !std::ranges::all_of(inputs, isNarrow)) {
    return false;
  }
  for (SDVariable& input : inputs) input = castTo(asSizes(input), DType::i64);
  return true;
}

/// The listed elements, and then a broadcast of the last one, or of 0.
SDVariable addFilling(Source& source, const wire::Tensor& message) {
  const Sizes sizes = sizesIn(message.tensor_shape());
  const Tensor listed = source.expansion.counted(listedElements(message));
  const auto constant = [&](const Tensor& tensor) { return addStored(source.graph, tensor, VariableType::constant); };
  if (listed.size() == 0) return broadcastTo(constant(Tensor::zeros(listed.dataType(), {})), sizes);
  if (listed.size() == 1) return broadcastTo(constant(listed.reshape({})), sizes);
  const SDVariable start = constant(listed);
  const SDVariable last = stridedSlice(start, {-1}, {listed.size()}, {1});
  return reshape(concat({start, broadcastTo(last, {elementCount(sizes) - listed.size()})}, 0), sizes);
}

Routine routineOfFunction(Source& source, std::string_view name);

ForeignAttribute read(Source& source, const Step& step, const wire::Attribute& attribute) {
  const wire::Attribute::List& list = attribute.list();
  switch (attribute.kind_case()) {
    case wire::Attribute::kS:
      return attribute.s();
    case wire::Attribute::kI:
      return attribute.i();
    case wire::Attribute::kF:
      return static_cast<double>(attribute.f());
    case wire::Attribute::kB:
      return int64_t{attribute.b() ? 1 : 0};
    case wire::Attribute::kType:
      return static_cast<int64_t>(attribute.type());
    case wire::Attribute::kShape:
      return sizesIn(attribute.shape());
    case wire::Attribute::kTensor:
      return source.expansion.counted(source.tensors.read(attribute.tensor()));
    case wire::Attribute::kFunc:
      return Subgraph{.build = [&step, function = routineOfFunction(source, attribute.func().name())](
                                   const Variables& arguments) { return call(step, function, arguments); }};
    case wire::Attribute::kList:
      if (!list.s().empty()) return Strings(list.s().begin(), list.s().end());
      if (!list.f().empty()) return std::vector<double>(list.f().begin(), list.f().end());
      return Sizes(list.i().begin(), list.i().end());
    default:
      fail("it has no value, or one of a kind that is not supported");
  }
}

ForeignAttributes attributesOf(Source& source, const Body& body, const Step& step) {
  const wire::Node& node = body.node(step.node);
  ForeignAttributes attributes;
  for (const wire::NamedAttribute& attribute : node.attr()) {
    // A shape of unknown rank says nothing.
    if (attribute.key().starts_with('_') || attribute.value().shape().unknown_rank()) continue;
    attributes[attribute.key()] = withContext([&] { return fmt::format("attribute {:?}", attribute.key()); },
                                              [&] { return read(source, step, attribute.value()); });
  }
  if (node.op() == "Assert") attributes["message"] = body.messageOfAssert(step.node);
  if (step.grows) attributes[std::string(kGrows)] = int64_t{1};
  return attributes;
}

/// An empty handle stands for each message.
Variables withMessages(const Body& body, const Step& step, Variables inputs) {
  Variables all;
  auto next = inputs.begin();
  for (size_t i = 0; i < body.inputs(step.node).size(); ++i) {
    if (body.isMessage(step.node, i)) {
      all.emplace_back();
    } else if (next != inputs.end()) {
      all.push_back(std::move(*next++));
    }
  }
  return all;
}

Variables translate(Source& source, const Body& body, const Step& step, Variables inputs) {
  const wire::Node& node = body.node(step.node);
  const auto function = [&](std::string_view name) {
    return routineOfFunction(source, attributeOf(node, name).func().name());
  };
  if (isWhile(node) && !source.library.has(node.op())) {
    Variables results = importLoop(function("cond"), function("body"), inputs, truthOf);
    // Its functions may hold checks only in frames, where nothing waits for them.
    if (step.isCheck && results.size() == inputs.size()) {
      results.push_back(addStored(source.graph, Tensor::scalar(true), VariableType::constant));
    }
    return results;
  }
  inputs = withMessages(body, step, std::move(inputs));
  if (source.library.has(node.op())) return call(step, routineOfFunction(source, node.op()), inputs);
  if (isFilling(node)) return {addFilling(source, attributeOf(node, "value").tensor())};
  const Translator* translator = translators().find(node.op());
  if (translator == nullptr) fail("the op is not supported");

  constexpr size_t kMostOptionalResults = 8;
  const std::vector wanted(std::clamp<size_t>(body.resultsRead(step.node), 1, kMostOptionalResults), true);
  const bool isWidened = widenSizes(node, inputs);
  const ForeignNode foreign(source.graph, 0, std::move(inputs), wanted, attributesOf(source, body, step));
  Variables results = (*translator)(foreign);
  foreign.checkAllWasRead([&](std::string_view name) { return name == kGrows || isHint(node, name); });
  for (SDVariable& result : results) result = isWidened ? castTo(result, DType::i32) : result;
  return results;
}

Routine routineOfFunction(Source& source, std::string_view name) {
  const Body& body = source.library.at(name);
  return {body.steps(), source.graph, source.expansion,
          [&](const Step& step, Variables inputs) { return translate(source, body, step, std::move(inputs)); }};
}

}  // namespace

Routine routineOfGraph(Source& source, const Body& graph) {
  return {graph.steps(), source.graph, source.expansion, [&](const Step& step, Variables inputs) {
            // A function's nodes all stand for its call, but those in frames for themselves.
            const ScopedValue origin(source.graph.origin, Origin{std::string(step.name)});
            return translate(source, graph, step, std::move(inputs));
          }};
}

}  // namespace dodiff::tensorflow
