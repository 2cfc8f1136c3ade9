#include "ops/formats/tensorflow/scope.h"

#include <algorithm>
#include <set>

#include <dodiff/slicing.h>

#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/tensorflow/loops.h"
#include "ops/formats/tensorflow/translators.h"
#include "ops/support/family.h"

namespace dodiff::tensorflow {
namespace {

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
  static const std::set<std::string_view> arithmetic = {
      "Add", "AddV2", "Sub", "Mul", "Identity", "Pack", "Unpack", "ConcatV2", "StridedSlice", "Slice", "GatherV2"};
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

/// The results of a function that the node runs and then, if the node is a check, a token.
Variables call(Source& source, const wire::Node& node, const Body& function, const Variables& arguments) {
  Scope scope(source, function, arguments);
  Variables results = scope.compute(function.results());
  if (source.library.isCheck(node)) results.push_back(scope.check());
  return results;
}

}  // namespace

Scope::Scope(Source& source, const Body& body) : source_(source), body_(body), results_(body.size()) {}

Scope::Scope(Source& source, const Body& function, const Variables& arguments)
    : source_(source),
      body_(function),
      level_(std::in_place, source.expansion, function.size()),
      results_(function.size()) {
  if (arguments.size() != function.parameterCount()) {
    fail("its function takes {} inputs, but gets {}", function.parameterCount(), arguments.size());
  }
  for (size_t i = 0; i < arguments.size(); ++i) bind(i, {arguments[i]});
}

Outcome Scope::translate(size_t step) const {
  checkCancelled();
  const wire::Node& node = body_.node(step);
  // A function's nodes all stand for its call.
  const ScopedValue origin(source_.graph.origin, isCall() ? source_.graph.origin : Origin{node.name()});
  Variables results = withContext([&] { return describe(node); }, [&] { return resultsFor(step); });
  if (!source_.library.isCheck(node)) return {results};
  return {partOf(results, 0, results.size() - 1), results.back()};
}

Variables Scope::compute(const Edges& edges) {
  computeSteps(edges);
  return mapped(edges, [&](const Edge& edge) { return valueOf(edge); });
}

SDVariable Scope::check() {
  computeSteps(source_.library.checksIn(body_));
  const SDVariable token = joinTokens(tokens_);
  return token ? token : addStored(source_.graph, Tensor::scalar(true), VariableType::constant);
}

void Scope::computeSteps(const Edges& edges) {
  for (const size_t step : body_.neededFor(edges, [&](size_t needed) { return isBound(needed); })) {
    if (isBound(step)) continue;
    Outcome outcome = translate(step);
    bind(step, std::move(outcome.results));
    if (outcome.token) tokens_.push_back(outcome.token);
  }
}

SDVariable Scope::valueOf(const Edge& edge) const {
  const Variables& results = resultsOf(edge.step);
  if (edge.output >= results.size()) fail("{} has no result {}", describe(body_.node(edge.step)), edge.output);
  if (!results[edge.output]) fail("strings are not supported");
  return results[edge.output];
}

Variables Scope::inputsOf(size_t step) const {
  Variables inputs;
  for (const Edge& input : body_.inputs(step)) {
    inputs.push_back(body_.isMessage(step, inputs.size()) ? SDVariable() : valueOf(input));
  }
  return inputs;
}

ForeignAttribute Scope::read(const wire::Node& node, const wire::Attribute& attribute) const {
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
      return source_.expansion.counted(source_.tensors.read(attribute.tensor()));
    case wire::Attribute::kFunc:
      return Subgraph{.build = [&source = source_, &node, &function = source_.library.at(attribute.func().name())](
                                   const Variables& arguments) { return call(source, node, function, arguments); }};
    case wire::Attribute::kList:
      if (!list.s().empty()) return Strings(list.s().begin(), list.s().end());
      if (!list.f().empty()) return std::vector<double>(list.f().begin(), list.f().end());
      return Sizes(list.i().begin(), list.i().end());
    default:
      fail("it has no value, or one of a kind that is not supported");
  }
}

ForeignAttributes Scope::attributesOf(size_t step) const {
  const wire::Node& node = body_.node(step);
  ForeignAttributes attributes;
  for (const wire::NamedAttribute& attribute : node.attr()) {
    // A shape of unknown rank says nothing.
    if (attribute.key().starts_with('_') || attribute.value().shape().unknown_rank()) continue;
    attributes[attribute.key()] = withContext([&] { return fmt::format("attribute {:?}", attribute.key()); },
                                              [&] { return read(node, attribute.value()); });
  }
  if (node.op() == "Assert") attributes["message"] = messageOfAssert(body_, step);
  return attributes;
}

Variables Scope::resultsFor(size_t step) const {
  const wire::Node& node = body_.node(step);
  Variables inputs = inputsOf(step);
  const auto function = [&](std::string_view name) -> auto& {
    return source_.library.at(attributeOf(node, name).func().name());
  };
  if (source_.library.has(node.op())) return call(source_, node, source_.library.at(node.op()), inputs);
  if (isWhile(node)) return importWhile(source_, function("cond"), function("body"), std::move(inputs));
  if (isFilling(node)) return {addFilling(source_, attributeOf(node, "value").tensor())};
  const Translator* translator = translators().find(node.op());
  if (translator == nullptr) fail("the op is not supported");

  constexpr size_t kMostOptionalResults = 8;
  const std::vector wanted(std::clamp<size_t>(body_.resultsRead(step), 1, kMostOptionalResults), true);
  const bool isWidened = widenSizes(node, inputs);
  const ForeignNode foreign(source_.graph, 0, std::move(inputs), wanted, attributesOf(step));
  Variables results = (*translator)(foreign);
  foreign.checkAllWasRead([&](std::string_view name) { return isHint(node, name); });
  for (SDVariable& result : results) result = isWidened ? castTo(result, DType::i32) : result;
  return results;
}

}  // namespace dodiff::tensorflow
