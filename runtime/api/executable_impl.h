#pragma once

#include <dodiff/executable.h>

#include "graph/assumed_sizes.h"
#include "runtime/api/call_keys.h"
#include "runtime/api/stateful_graph.h"
#include "runtime/exec/feeds.h"
#include "runtime/exec/graph_executor.h"

namespace dodiff {

struct Executable::Impl {
  /// `part` is of `model`, and has just the inputs to feed and the outputs to return.
  Impl(const Graph& model, Graph part, std::vector<std::string> outputNames, std::set<std::string> ignoredFeeds,
       const CompileOptions& options, std::shared_ptr<CallKeys> keys);

  bool takesKey() const { return executor.graph().inputs().size() > feeds.names().size(); }
  /// The executor's inputs for one call: the feeds, checked and in order, and a new random key if the graph takes one.
  std::vector<Tensor> inputsFor(const TensorMap& given) const;
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs) const;
  /// Calls `action` with this one or, if the feeds contradict the sizes that it assumes, with the general one.
  template <class Given, class Action>
  decltype(auto) serve(const Given& given, const Action& action) const {
    const std::optional<std::string> contradiction = assumed.findContradiction(given);
    return withContradiction(contradiction, [&] { return action(contradiction ? *general() : *this); });
  }
  /// The same outputs from the general graph. They are compiled when they are first needed.
  std::shared_ptr<const Impl> general() const;

  Feeds feeds;
  AssumedSizes assumed;
  std::vector<std::string> outputNames;
  std::shared_ptr<CallKeys> keys;
  GraphExecutor executor;
  /// For each way of carrying states that sessions have asked for.
  mutable LruCache<StatefulGraph> statefulGraphs{4};
  /// Empty unless the model has assumed sizes.
  std::function<std::shared_ptr<const Impl>()> compileGeneral;
  mutable LruCache<Impl> compiledGeneral{1};
};

}  // namespace dodiff
