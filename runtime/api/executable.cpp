#include <algorithm>

#include <fmt/ranges.h>

#include "graph/support/fail.h"
#include "passes/specialize/bind_context.h"
#include "runtime/api/executable_impl.h"
#include "runtime/api/overlap.h"
#include "runtime/diagnosis/difference.h"
#include "runtime/diagnosis/non_finite.h"
#include "runtime/exec/profile.h"
#include "runtime/lower/lower.h"

namespace dodiff {
namespace {

Graph forInference(Graph graph) {
  bindMode(graph, Mode::inference);
  bindRandomKey(graph);
  return graph;
}

}  // namespace

Executable::Impl::Impl(const Graph& model, Graph part, std::vector<std::string> outputNames,
                       std::set<std::string> ignoredFeeds, const CompileOptions& options,
                       std::shared_ptr<CallKeys> keys)
    : feeds(part, std::move(ignoredFeeds)),
      assumed(model, feeds.names()),
      outputNames(std::move(outputNames)),
      keys(std::move(keys)),
      executor(forInference(std::move(part)), options) {}

std::vector<Tensor> Executable::Impl::inputsFor(const TensorMap& given) const {
  std::vector<Tensor> inputs = feeds.inOrder(given);
  feeds.check(inputs);
  if (takesKey()) inputs.push_back(Tensor::scalar(keys->next()));
  return inputs;
}

std::shared_ptr<const Executable::Impl> Executable::Impl::general() const {
  return compiledGeneral.get([](const Impl&) { return true; }, compileGeneral);
}

void Executable::Impl::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  feeds.check(inputs);
  if (outputs.size() != outputNames.size())
    fail("got room for {} outputs, but the outputs are {}", outputs.size(), outputNames);

  // A caller may keep a state in one buffer, as both input and output. The run then reads a copy.
  const auto isOverwritten = [&](const Tensor& input) {
    return std::ranges::any_of(outputs,
                               [&](const Tensor& output) { return &input == &output || overlap(input, output); });
  };
  std::vector<Tensor> copies;
  if (takesKey() || std::ranges::any_of(inputs, isOverwritten)) {
    for (const Tensor& input : inputs) copies.push_back(isOverwritten(input) ? input.clone() : input);
    if (takesKey()) copies.push_back(Tensor::scalar(keys->next()));
    inputs = copies;
  }
  executor.run(inputs, outputs);
}

const std::vector<std::string>& Executable::inputNames() const { return impl_->feeds.names(); }
const std::vector<std::string>& Executable::outputNames() const { return impl_->outputNames; }

TensorMap Executable::run(const TensorMap& feeds) const {
  std::vector<Tensor> outputs(outputNames().size());
  run(impl_->feeds.inOrder(feeds), outputs);
  TensorMap results;
  for (size_t i = 0; i < outputs.size(); ++i) results.emplace(outputNames()[i], std::move(outputs[i]));
  return results;
}

void Executable::run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const {
  impl_->serve(inputs, [&](const Impl& impl) { impl.run(inputs, outputs); });
}

std::vector<KernelProfile> Executable::profile(const TensorMap& feeds, int repeats) const {
  return impl_->serve(feeds, [&](const Impl& impl) {
    const std::vector<Tensor> inputs = impl.inputsFor(feeds);
    std::vector<Tensor> outputs(outputNames().size());
    return medianProfile(repeats, [&](Profile* records) { impl.executor.run(inputs, outputs, records); });
  });
}

std::optional<Finding> Executable::findDifference(const TensorMap& feeds, double tolerance) const {
  return impl_->serve(feeds, [&](const Impl& impl) {
    const GraphExecutor& executor = impl.executor;
    const Target target = kernelTarget(executor.options());
    const auto passes = [&](std::span<const Value> facts) { return passesFor(facts, target); };
    return dodiff::findDifference(executor.graph(), impl.inputsFor(feeds), passes, executor.options(), tolerance);
  });
}

std::optional<Finding> Executable::findNonFinite(const TensorMap& feeds) const {
  return impl_->serve(
      feeds, [&](const Impl& impl) { return dodiff::findNonFinite(impl.executor.graph(), impl.inputsFor(feeds)); });
}

}  // namespace dodiff
