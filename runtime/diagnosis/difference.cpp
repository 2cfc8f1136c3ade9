#include "runtime/diagnosis/difference.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include <fmt/format.h>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/dispatch.h"
#include "graph/threads/parallel.h"
#include "runtime/exec/partition.h"
#include "runtime/exec/plan.h"
#include "runtime/exec/program.h"

namespace dodiff {
namespace {

/// The relative error to allow for f16 and bf16, which round in each op.
constexpr double kHalfTolerance = 3e-2;
/// Errors are relative to a tensor's largest magnitude, but at least to this, since a tensor may hold only rounding
/// noise.
constexpr double kSmallestScale = 1e-3;

/// Empty if the two agree.
std::string compare(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (Type::of(actual) != Type::of(expected)) return fmt::format("{}, not {}", Type::of(actual), Type::of(expected));
  if (identical(actual, expected)) return "";
  const std::vector<double> ours = toVector<double>(actual);
  const std::vector<double> theirs = toVector<double>(expected);
  double scale = kSmallestScale;
  for (const double x : theirs) scale = std::isfinite(x) ? std::max(scale, std::abs(x)) : scale;
  if (isHalf(actual.dataType())) tolerance = std::max(tolerance, kHalfTolerance);
  const double allowed = isFloat(actual.dataType()) ? tolerance * scale : 0;
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool isSame = ours[i] == theirs[i] || (std::isnan(ours[i]) && std::isnan(theirs[i]));
    if (isSame || std::abs(ours[i] - theirs[i]) <= allowed) continue;
    return fmt::format("{:.7g} at element {}, not {:.7g}", ours[i], i, theirs[i]);
  }
  return isFloat(actual.dataType()) ? "" : "other integers";
}

/// The graph's outputs, followed by the results of all its ops.
Graph exposingAll(Graph graph) {
  ValueIds outputs = graph.outputs();
  for (ValueId id = 0; id < graph.valueCount(); ++id) {
    if (!graph.producer(id).isLeaf()) outputs.push_back(id);
  }
  graph.setOutputs(std::move(outputs));
  return graph;
}

/// Follows one plannable graph through the compiler. Passes keep the names of values, which pairs them up.
class Comparison {
 public:
  Comparison(Graph graph, std::span<const Tensor> inputs, const CompileOptions& options, double tolerance)
      : graph_(std::move(graph)), inputs_(inputs), options_(options), tolerance_(tolerance) {
    for (ValueId id = 0; id < graph_.valueCount(); ++id) graph_.names().choose(id, std::string(graph_.name(id)));
    const Graph all = exposingAll(graph_);
    const std::vector<Tensor> values = evaluate(all, inputs);
    for (size_t i = 0; i < values.size(); ++i) expected_[all.name(all.outputs()[i])] = values[i];
    outputs.assign(values.begin(), values.begin() + std::ssize(graph_.outputs()));
  }

  std::optional<Finding> run(const PassList& passList, std::span<const Value> call) const {
    std::vector<Pass> passes;
    std::vector<Graph> afterPass;
    withSymbolicInputs(graph_, call, [&](std::span<const Value> facts) {
      passes = passList(facts);
      afterPass.clear();
      for (Graph graph = graph_; const Pass& pass : passes) {
        pass.run(graph);
        afterPass.push_back(boundToCall(graph));
      }
    });
    const std::vector<Tensor> planned = runPlan(afterPass.back());
    if (outputsAgree(planned)) return std::nullopt;

    for (size_t i = 0; i < passes.size(); ++i) {
      const Graph all = exposingAll(afterPass[i]);
      const std::vector<Tensor> values = evaluate(all, inputs_);
      if (!outputsAgree(values)) return firstWrong(all, values, fmt::format("after the pass {:?}", passes[i].name));
    }
    const Graph all = exposingAll(afterPass.back());
    const std::vector<Tensor> values = runPlan(all);
    // Making every value an output leaves the kernels as they are, but stops buffers from sharing memory.
    return outputsAgree(values) ? firstWrong(afterPass.back(), planned, "with the plan's sharing of memory")
                                : firstWrong(all, values, "in its kernel");
  }

  /// As computed op by op.
  std::vector<Tensor> outputs;

 private:
  std::vector<Tensor> runPlan(const Graph& optimized) const {
    std::vector<Tensor> results(optimized.outputs().size());
    Arena arena;
    Plan(optimized, options_).run(inputs_, results, arena);
    return results;
  }

  bool outputsAgree(const std::vector<Tensor>& values) const {
    return std::equal(
        outputs.begin(), outputs.end(), values.begin(),
        [&](const Tensor& expected, const Tensor& actual) { return compare(actual, expected, tolerance_).empty(); });
  }

  /// `values` are those of the outputs of `changed`. The true outputs among them count last.
  Finding firstWrong(const Graph& changed, const std::vector<Tensor>& values, const std::string& place) const {
    for (size_t n = 0; n < values.size(); ++n) {
      const size_t i = (n + outputs.size()) % values.size();
      const ValueId value = changed.outputs()[i];
      if (i >= outputs.size() && !changed.names().isChosen(value)) continue;
      const std::string& name = i < outputs.size() ? graph_.name(graph_.outputs()[i]) : changed.name(value);
      if (!expected_.contains(name)) continue;
      const std::string difference = compare(values[i], expected_.at(name), tolerance_);
      if (difference.empty()) continue;
      const Node& node = graph_.producer(graph_.resolve(VariableRef(name)));
      return {graph_.originOf(node).source, fmt::format("{}, {} gives {}", place, graph_.describe(node), difference)};
    }
    return {};
  }

  Graph graph_;
  std::span<const Tensor> inputs_;
  CompileOptions options_;
  double tolerance_;
  std::unordered_map<std::string, Tensor> expected_;
};

std::vector<Value> factsOf(const Graph& graph, std::span<const Tensor> inputs) {
  const std::vector<bool> decides = decidesShapes(graph);
  std::vector<Value> facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    facts.push_back({.type = Type::of(inputs[i]),
                     .constant = decides[graph.inputs()[i]] ? std::optional(inputs[i]) : std::nullopt});
  }
  return facts;
}

}  // namespace

std::optional<Finding> findDifference(const Graph& graph, std::span<const Tensor> inputs, const PassList& passes,
                                      const CompileOptions& options, double tolerance) {
  const ScopedValue limit(threadLimit(), options.threads);
  std::unordered_map<ValueId, Tensor> values;
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i]] = inputs[i];
  for (const Partition& partition : partitionGraph(graph)) {
    std::vector<Tensor> operands;
    for (const ValueId input : partition.inputs) operands.push_back(values.at(input));
    const Graph subgraph = extract(graph, partition.inputs, partition.outputs);
    const Comparison comparison(subgraph, operands, options, tolerance);
    if (partition.isPlannable) {
      if (std::optional<Finding> found = comparison.run(passes, factsOf(subgraph, operands))) return found;
    }
    for (size_t i = 0; i < partition.outputs.size(); ++i) values[partition.outputs[i]] = comparison.outputs[i];
  }
  return std::nullopt;
}

}  // namespace dodiff
