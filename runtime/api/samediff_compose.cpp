// SameDiff's functions for calling one graph from another, and for replacing and removing values.

#include <algorithm>
#include <numeric>

#include "graph/model/patterns.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/walk.h"
#include "passes/compose/invoke.h"
#include "passes/compose/replace.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/training/running_statistics.h"

namespace dodiff {

VariableMap SameDiff::invoke(const SameDiff& callee, const VariableMap& inputs, const InvokeOptions& options) {
  Graph& graph = impl_->graph();
  const auto place = [&] { return options.scope.empty() ? "invoke" : fmt::format("invoke {:?}", options.scope); };
  return withContext(place, [&] {
    const Graph& called = callee.impl_->graph();
    Model source = callee.impl_->model;
    if (options.frozen && &callee != this) {
      // As frozen variables, they stay even where the caller trains its imported layers.
      source = draftOf(source);
      source.graph->setLeaves(asVariables(*source.graph, importedStatistics(called)));
    }
    Invocation call{
        .callee = source,
        .outputs = options.outputs.items().empty() ? defaultOutputs(called) : called.resolve(options.outputs),
        .scope = options.scope.empty() ? graph.scope : graph.scope + options.scope + '/',
        .isFrozen = options.frozen};
    if (call.outputs.empty()) fail("the called graph has no outputs");
    for (const auto& [name, value] : inputs) call.inputs[called.resolve(VariableRef(name))] = graph.idOf(value);
    const std::vector<std::string> names = mapped(call.outputs, [&](ValueId output) { return called.name(output); });
    VariableMap results;
    for (size_t i = 0; const ValueId result : inlineCall(impl_->model, call))
      results[names[i++]] = graph.handle(result);
    return results;
  });
}

std::vector<SDVariable> SameDiff::find(const std::string& pattern) const {
  Graph& graph = impl_->graph();
  ValueIds all(graph.valueCount());
  std::iota(all.begin(), all.end(), 0);
  return graph.handles(valuesMatching(pattern, graph, all, "value"));
}

void SameDiff::replace(const VariableRef& old, const VariableRef& replacement) {
  const Graph& graph = impl_->graph();
  const Replacement change{graph.resolve(old), graph.resolve(replacement)};
  const auto place = [&] {
    return fmt::format("cannot replace {:?} by {:?}", graph.name(change.old), graph.name(change.value));
  };
  impl_->edit("replace", [&] {
    return withContext(place, [&] {
      checkReplacement(impl_->model, change);
      return withReplaced(draftOf(impl_->model), {&change, 1});
    });
  });
}

void SameDiff::removeUnused() {
  impl_->edit("removeUnused", [&] { return withoutUnused(impl_->model); });
}

}  // namespace dodiff
