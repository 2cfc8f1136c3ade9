#include "ops/formats/tensorflow/import.h"

#include <algorithm>
#include <set>

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include "graph/io/messages.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/tensorflow/scope.h"
#include "ops/formats/tensorflow/translators.h"

namespace dodiff {
namespace {

using namespace tensorflow;
using dataflow::Edge;
using dataflow::Scope;

/// The first field of a message in the text format. Empty if the bytes do not begin as one.
std::string_view firstTextField(std::string_view text) {
  text = absl::StripLeadingAsciiWhitespace(absl::StripPrefix(text, "\xEF\xBB\xBF"));
  while (text.starts_with('#'))
    text = absl::StripLeadingAsciiWhitespace(text.substr(std::min(text.find('\n'), text.size())));
  const size_t length = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"), text.size());
  const std::string_view rest = absl::StripLeadingAsciiWhitespace(text.substr(length));
  return rest.find_first_of("{:<") == 0 ? text.substr(0, length) : "";
}

bool isTextGraph(std::string_view bytes) {
  const std::string_view field = firstTextField(bytes);
  return field == "node" || field == "library" || field == "versions";
}

/// Whether the bytes begin with `start`, the length of a message, and that message's first byte.
bool opensMessage(std::string_view bytes, std::string_view start, char first) {
  if (!absl::ConsumePrefix(&bytes, start)) return false;
  // Each byte of the length but its last has the highest bit set.
  while (!bytes.empty() && static_cast<unsigned char>(bytes[0]) >= 0x80) bytes.remove_prefix(1);
  return bytes.size() > 1 && bytes[1] == first;
}

wire::Graph parse(const std::filesystem::path& path) {
  wire::Graph message;
  if (const InputFile file(path); isTextGraph(file.readStart())) {
    parseTextMessage(file.readAll(), message, UnknownFields::skip);
  } else if (!parseMessage(file, message)) {
    fail("the file is cut off, damaged, or not a TensorFlow graph");
  }
  if (message.node().empty()) fail("the graph has no nodes");
  return message;
}

void checkIsFrozen(const wire::Graph& file) {
  static const std::set<std::string_view> variables = {"Variable", "VariableV2", "VarHandleOp", "ReadVariableOp",
                                                       "ResourceGather"};
  for (const wire::Node& node : file.node()) {
    const wire::Attribute* dtype = findAttribute(node, "dtype");
    if (variables.contains(node.op()) || (dtype != nullptr && dtype->type() == wire::DT_RESOURCE)) {
      fail("{} {:?} is an unfrozen variable, whose value the file does not hold; {}", node.op(), node.name(),
           kHowToFreeze);
    }
  }
}

Overview overviewOf(const Body& main, const std::vector<size_t>& needed) {
  Overview overview;
  for (const size_t step : needed) {
    const wire::Node& node = main.node(step);
    ++overview.ops[node.op()];
    if (isPlaceholder(node)) overview.inputs.push_back(node.name());
  }
  for (const Edge& result : main.steps().results()) overview.outputs.push_back(main.node(result.step).name());
  return overview;
}

void checkOpsAreSupported(const Body& main, const std::vector<size_t>& needed, Library& library) {
  UnsupportedOps unsupported;
  std::set<std::string_view> seen;
  std::vector<std::pair<const Body*, std::vector<size_t>>> pending = {{&main, needed}};
  const auto visit = [&](std::string_view name) {
    if (!seen.insert(name).second) return;
    const Body& function = library.at(name);
    pending.emplace_back(&function, function.steps().nodesIn(function.steps().neededAsFunction()));
  };
  while (!pending.empty()) {
    const auto [body, steps] = std::move(pending.back());
    pending.pop_back();
    for (const size_t step : steps) {
      const wire::Node& node = body->node(step);
      if (body == &main && isPlaceholder(node)) continue;
      if (!library.has(node.op()) && translators().find(node.op()) == nullptr && !isWhile(node)) {
        unsupported.add(node.op(), node.name());
      }
      std::ranges::for_each(library.functionsOf(node), visit);
    }
  }
  unsupported.check([&] { return overviewOf(main, needed); });
}

/// Whether a fused batch norm is in training mode, which is the default.
bool movesStatistics(const wire::Node& node) {
  const wire::Attribute* isTraining = findAttribute(node, "is_training");
  return isTraining == nullptr || isTraining->b();
}

/// The constants that are the mean or variance of a batch norm: a fused one, or one that is spelled as
/// x * scale + (offset - mean * scale), with scale = rsqrt(variance + epsilon) * gamma.
std::set<size_t> statisticsOf(const Body& body, const std::vector<size_t>& needed) {
  std::set<size_t> statistics;
  const auto is = [&](size_t step, std::string_view op) { return body.node(step).op().starts_with(op); };
  const auto mark = [&](size_t step) {
    while ((is(step, "Cast") || is(step, "Reshape")) && !body.inputs(step).empty()) step = body.producer(step, 0);
    if (is(step, "Const")) statistics.insert(step);
    return is(step, "Const");
  };
  std::set<size_t> scales;
  for (const size_t step : needed) {
    const size_t count = body.inputs(step).size();
    if (is(step, "FusedBatchNorm") && count == 5 && !movesStatistics(body.node(step))) {
      mark(body.producer(step, 3));
      mark(body.producer(step, 4));
    } else if (is(step, "Rsqrt") && count == 1) {
      const size_t sum = body.producer(step, 0);
      if (is(sum, "Add") && body.inputs(sum).size() == 2 && mark(body.producer(sum, 0))) scales.insert(step);
    } else if (is(step, "Mul") && count == 2) {
      if (scales.contains(body.producer(step, 0))) scales.insert(step);
      if (scales.contains(body.producer(step, 1))) mark(body.producer(step, 0));
    }
  }
  return statistics;
}

Type placeholderType(const wire::Node& node, const wire::Graph& file) {
  // Until then, an empty shape stood for any.
  constexpr int kLastVersionWithoutScalars = 21;
  const DType dtype = elementType(attributeOf(node, "dtype").type());
  const wire::Attribute* shape = findAttribute(node, "shape");
  if (shape == nullptr || shape->shape().unknown_rank()) return {dtype, std::nullopt};
  if (shape->shape().dim().empty() && file.versions().producer() <= kLastVersionWithoutScalars) return {dtype, {}};
  return {dtype, withFreeSizes(sizesIn(shape->shape()))};
}

/// The values of the main graph keep their names.
Variables namedAfter(const wire::Node& node, Variables results) {
  for (size_t i = 0; i < results.size(); ++i) {
    results[i] = named(results[i], i == 0 ? node.name() : fmt::format("{}:{}", node.name(), i));
  }
  return results;
}

/// The placeholders and the weights, which no branch or loop can declare.
void bindLeaves(const wire::Graph& file, const Body& body, const std::vector<size_t>& needed, Source& source,
                Scope& scope) {
  const std::set<size_t> statistics = statisticsOf(body, body.steps().nodesIn(needed));
  const std::set<size_t> isNeeded(needed.begin(), needed.end());
  Graph& graph = source.graph;
  for (size_t step = 0; step < body.size(); ++step) {
    checkCancelled();
    const wire::Node& node = body.node(step);
    const auto bindLeaf = [&] {
      const auto bind = [&](const SDVariable& leaf) { scope.bind(step, namedAfter(node, {leaf})); };
      if (isPlaceholder(node)) bind(graph.handle(graph.addPlaceholder(placeholderType(node, file))));
      if (node.op() != "Const") return;
      const wire::Tensor& message = attributeOf(node, "value").tensor();
      const bool isFixed = !isFloat(elementType(message.dtype())) || statistics.contains(step);
      if (isFixed && isFilling(node)) return;
      const Tensor value = source.tensors.unpack(message);
      bind(addStored(graph, value, !isFixed && canBeWeight(value) ? VariableType::variable : VariableType::constant));
    };
    if (isNeeded.contains(step)) withContext([&] { return describe(node); }, bindLeaf);
  }
}

}  // namespace

bool looksLikeTensorFlow(std::string_view bytes) {
  const std::string_view field = firstTextField(bytes);
  // A SavedModel begins with its version, 1, and then a MetaGraph. That begins with a list of ops, and a node with a
  // name.
  if (opensMessage(bytes, "\x08\x01\x12", '\x0a') || field == "saved_model_schema_version") {
    fail("the file is part of a SavedModel, which keeps its weights apart; {}", kHowToFreeze);
  }
  if (opensMessage(bytes, "\x0a", '\x12') || field == "meta_info_def") {
    fail(
        "the file is the MetaGraph of a checkpoint, which keeps its weights apart; restore it in TensorFlow and "
        "freeze it with tf.compat.v1.graph_util.convert_variables_to_constants");
  }
  return field.empty() ? opensMessage(bytes, "\x0a", '\x0a') : isTextGraph(bytes);
}

Model importTensorFlow(const std::filesystem::path& path) {
  const wire::Graph file = parse(path);
  checkIsFrozen(file);
  Model model;
  Source source{*model.graph, Library(file.library())};
  const Body body(file, source.library);
  const dataflow::StepIds needed = body.steps().neededAsGraph();
  checkOpsAreSupported(body, body.steps().nodesIn(needed), source.library);

  Scope scope(routineOfGraph(source, body));
  bindLeaves(file, body, needed, source, scope);
  scope.computeGraph(needed, [&](const dataflow::Step& step, Variables results) {
    return namedAfter(body.node(step.node), std::move(results));
  });
  Variables outputs;
  for (const Edge& result : body.steps().results()) {
    const wire::Node& node = body.node(result.step);
    if (isPlaceholder(node) || node.op() == "Const") continue;
    const Variables& results = scope.resultsOf(result.step);
    // A batch norm's statistics are there for whoever names them.
    const bool hasStatistics = node.op().starts_with("FusedBatchNorm");
    outputs.insert(outputs.end(), results.begin(), hasStatistics ? results.begin() + 1 : results.end());
  }
  model.graph->setOutputs(model.graph->idsOf(outputs));
  return model;
}

}  // namespace dodiff
