#pragma once

#include <dodiff/executable.h>

#include "runtime/api/call_keys.h"
#include "runtime/api/stateful_graph.h"
#include "runtime/exec/feeds.h"
#include "runtime/exec/graph_executor.h"

namespace dodiff {

struct Executable::Impl {
  /// `part` has just the inputs to feed and the outputs to return.
  Impl(Graph part, std::vector<std::string> outputNames, std::set<std::string> ignoredFeeds,
       const CompileOptions& options, std::shared_ptr<CallKeys> keys);

  bool takesKey() const { return executor.graph().inputs().size() > feeds.names().size(); }
  /// The executor's inputs for one call: the feeds, checked and in order, and a new random key if the graph takes one.
  std::vector<Tensor> inputsFor(const TensorMap& given) const;

  Feeds feeds;
  std::vector<std::string> outputNames;
  std::shared_ptr<CallKeys> keys;
  GraphExecutor executor;
  /// For each way of carrying states that sessions have asked for.
  mutable LruCache<StatefulGraph> statefulGraphs{4};
};

}  // namespace dodiff
