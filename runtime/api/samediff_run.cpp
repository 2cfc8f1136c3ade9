// SameDiff's functions for running a graph.

#include <algorithm>

#include <fmt/ranges.h>

#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/machine.h"
#include "graph/walk.h"
#include "passes/autodiff/differentiate.h"
#include "passes/specialize/extract_and_fold.h"
#include "passes/specialize/simplify_loss.h"
#include "runtime/api/executable_impl.h"
#include "runtime/api/samediff_impl.h"

namespace dodiff {
namespace {

std::vector<std::string> namesOf(const Graph& graph, const ValueIds& values) {
  std::vector<std::string> names;
  for (const ValueId value : values) names.push_back(graph.name(value));
  return names;
}

Graph gradientPart(const Graph& graph, ValueId loss, ValueIds wrt, const ValueIds& fed) {
  wrt.push_back(loss);
  Graph part = extractAndFold(graph, wrt, fed);
  simplifyLoss(part);
  const std::span<const ValueId> copies = part.outputs();
  return extractWithFeeds(part, differentiate(part, copies.back(), copies.first(copies.size() - 1)));
}

/// How many placeholders and fed values the roots need, before anything is folded.
size_t reachedFeedCount(const Graph& graph, const ValueIds& roots, const ValueIds& fed) {
  const auto isFed = [&](ValueId value) {
    return graph.producer(value).is(kPlaceholder) || std::ranges::count(fed, value) > 0;
  };
  return reachedInputs(graph, roots, isFed).size();
}

}  // namespace

ValueIds SameDiff::Impl::fedValues(const TensorMap& feeds) const {
  const Graph& graph = *model.graph;
  ValueIds fed;
  for (const auto& feed : feeds) {
    const std::optional<ValueId> value = graph.names().find(feed.first);
    if (!value)
      fail("there is no input named {:?}; the inputs are {}{}", feed.first, namesOf(graph, graph.inputs()),
           graph.names().suggestionFor(feed.first));
    fed.push_back(*value);
  }
  return fed;
}

Executable SameDiff::Impl::compile(const Request& request) const {
  const auto compileOn = [request, options = options, keys = keys](const Graph& whole) {
    std::set<std::string> ignored = placeholderNames(whole);
    for (const ValueId value : request.fed) ignored.insert(whole.name(value));
    Graph part = request.loss ? gradientPart(whole, *request.loss, request.values, request.fed)
                              : extractAndFold(whole, request.values, request.fed);
    return std::make_shared<Executable::Impl>(whole, std::move(part), namesOf(whole, request.values), ignored, options,
                                              keys);
  };
  const std::shared_ptr<Executable::Impl> assuming = compileOn(graph());
  if (!hasAssumedSizes(graph())) return Executable(assuming);

  // The copy stays as it is when the model is edited.
  assuming->compileGeneral = [compileOn, copy = std::make_shared<const Graph>(graph())] {
    return compileOn(generalGraph(*copy));
  };
  // Folding may have dropped an input of which only an assumed size is read. Its feed would go unseen.
  const ValueIds roots = request.loss ? joined(request.values, ValueIds{*request.loss}) : request.values;
  const size_t inputs = assuming->feeds.names().size();
  if (inputs == reachedFeedCount(graph(), roots, request.fed)) return Executable(assuming);
  try {
    return Executable(assuming->general()->feeds.names().size() > inputs ? assuming->general() : assuming);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    // The graph runs on no other sizes.
    return Executable(assuming);
  }
}

TensorMap SameDiff::Impl::run(const Request& request, const TensorMap& feeds) {
  // An executable keeps the names that it was compiled with, but values can be renamed.
  std::vector<std::string> names = namesOf(graph(), request.values);
  for (const auto& feed : feeds) names.push_back(feed.first);
  const auto cached =
      compiled.get([&](const CachedCall& entry) { return entry.request == request && entry.names == names; },
                   [&] { return std::make_shared<CachedCall>(request, names, compile(request)); });
  return cached->executable.run(feeds);
}

void SameDiff::setCompileOptions(const CompileOptions& options) {
  static_assert(CompileOptions::kMaxThreads == kMaxThreads);
  if (options.threads < 0 || options.threads > kMaxThreads)
    fail("cannot run on {} threads; give at most {}, or 0 for the default", options.threads, kMaxThreads);
  impl_->options = options;
  impl_->forgetCompiled();
}

TensorMap SameDiff::output(const TensorMap& feeds, const VariableList& outputs) const {
  return impl_->run({impl_->graph().resolve(outputs), impl_->fedValues(feeds)}, feeds);
}

Tensor SameDiff::outputSingle(const TensorMap& feeds, const VariableRef& output) const {
  return this->output(feeds, {output}).begin()->second;
}

TensorMap SameDiff::calculateGradients(const TensorMap& feeds, const VariableRef& loss,
                                       const VariableList& variables) const {
  const Graph& graph = impl_->graph();
  return impl_->run({graph.resolve(variables), impl_->fedValues(feeds), graph.resolve(loss)}, feeds);
}

Executable SameDiff::compile(const VariableList& outputs, const VariableList& fed) const {
  return impl_->compile({impl_->graph().resolve(outputs), impl_->graph().resolve(fed)});
}

}  // namespace dodiff
