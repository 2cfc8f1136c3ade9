// SameDiff's functions for low-rank adapters.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "graph/io/files.h"
#include "graph/model/model_copy.h"
#include "graph/model/patterns.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/random.h"
#include "passes/lora/peft.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/weights/matching.h"

namespace dodiff {
namespace {

/// Finds what a file's names stand for. The graph may have been exported from a module within the base model, or from
/// one around it, so of two names one may be the end of the other.
class NameMatcher {
 public:
  NameMatcher(std::vector<std::string> names, std::string_view kind) : names_(std::move(names)), kind_(kind) {}

  std::string operator()(const std::string& key) {
    const auto isEnd = [](const std::string& end, const std::string& whole) {
      return whole.ends_with('.' + end) || whole.ends_with('/' + end);
    };
    const bool isExact = std::ranges::count(names_, key) > 0;
    std::vector<std::string> found;
    std::ranges::copy_if(names_, std::back_inserter(found), [&](const std::string& name) {
      return isExact ? name == key : isEnd(name, key) || isEnd(key, name);
    });
    if (found.empty()) fail("the model has no {} {:?}{}", kind_, key, nearestNames(key, names_));
    if (found.size() > 1) fail("{:?} may be the model's {:?} or its {:?}", key, found[0], found[1]);
    const std::string& earlier = keys_.try_emplace(found[0], key).first->second;
    if (earlier != key) fail("the model's {:?} may be the adapter's {:?} or its {:?}", found[0], earlier, key);
    return found[0];
  }

 private:
  std::vector<std::string> names_;
  std::string_view kind_;
  /// By the names that they have matched.
  std::map<std::string, std::string> keys_;
};

/// All but those of adapters.
std::vector<KeyedWeight> baseWeightsOf(const Graph& graph) {
  std::vector<KeyedWeight> weights = keyedWeights(graph, {}, {});
  std::erase_if(weights, [](const KeyedWeight& weight) { return !weight.isExpected || isAdapterName(weight.label()); });
  return weights;
}

/// The arrays of each module that has a trainable variable. PEFT saves and loads such modules whole.
TensorMap trainableModules(const Model& model) {
  const std::vector<KeyedWeight> weights = baseWeightsOf(*model.graph);
  const ValueIds trainable = dodiff::trainableVariables(model);
  std::set<std::string_view> modules;
  for (const KeyedWeight& weight : weights) {
    if (std::ranges::binary_search(trainable, weight.value)) modules.insert(moduleOf(weight.label()));
  }
  TensorMap arrays;
  for (const KeyedWeight& weight : weights) {
    // Names without a module, as in a graph that was built by hand, have nothing in common.
    const std::string_view module = moduleOf(weight.label());
    if (module.empty() ? !std::ranges::binary_search(trainable, weight.value) : !modules.contains(module)) continue;
    const StoredForm& form = weight.forms[0];
    for (size_t part = 0; part < form.keys.size(); ++part)
      arrays[form.keys[part]] = form.arrayOf(contentsOf(model.graph->value(weight.value)), part);
  }
  return arrays;
}

/// Sets the weights that the arrays are for, and unfreezes those that this changes.
void setTrainedWeights(Model& draft, const TensorMap& trained) {
  if (trained.empty()) return;
  Graph& graph = *draft.graph;
  std::vector<std::string> keys;
  for (const KeyedWeight& weight : baseWeightsOf(graph)) {
    for (const StoredForm& form : weight.forms) keys = joined(std::move(keys), form.keys);
  }
  NameMatcher keyFor(keys, "weight");
  const LazyArrays arrays = asLazyArrays(trained);
  std::map<ValueId, Value> leaves;
  const auto place = [] { return "the model needs all that was trained beside the adapters, such as a new head"; };
  const auto match = [&] { return matchWeights(graph, arrays, {.rename = std::ref(keyFor)}).assignments; };
  for (const Assignment& assignment : withContext(place, match)) {
    const Tensor values = assignment.read(graph);
    // PEFT also saves an embedding that it has not trained.
    if (identical(values, contentsOf(graph.value(assignment.value)))) continue;
    leaves[assignment.value] = leafLike(graph.value(assignment.value), values);
    draft.frozen.erase(assignment.value);
  }
  graph.setLeaves(leaves);
}

}  // namespace

std::vector<std::string> SameDiff::addLora(const std::vector<std::string>& patterns, const LoraOptions& options) {
  if (patterns.empty()) fail("addLora needs a pattern, such as \"*q_proj*\"");
  if (options.rank < 1) fail("an adapter's rank must be at least 1, not {}", options.rank);
  if (!std::isfinite(options.alpha) || options.alpha <= 0) fail("alpha must be positive, not {}", options.alpha);
  if (std::isnan(options.dropout) || options.dropout < 0 || options.dropout >= 1)
    fail("the rate of dropout must be at least 0 and below 1, not {}", options.dropout);
  const Layers layers = layersOf(impl_->graph());
  Adapters adapters;
  for (const std::string& pattern : patterns) {
    for (const std::string& module : modulesMatching(pattern, impl_->graph(), layers)) {
      const uint64_t seed = RandomStream(impl_->model.seed).fork("lora").fork(module).bits(0);
      Adapter& adapter = adapters[module] = initialAdapter(layers.at(module), options.rank, seed);
      adapter.scale = options.alpha / static_cast<double>(options.rank);
      adapter.dropout = options.dropout;
    }
  }
  impl_->edit("addLora", [&] { return withAdapters(impl_->model, layers, adapters); });
  return mapped(adapters, [](const auto& adapter) { return adapter.first; });
}

void SameDiff::mergeLora() {
  impl_->edit("mergeLora", [&] { return withAdaptersMerged(impl_->model); });
}

void SameDiff::saveLora(const std::filesystem::path& folder, const PeftOptions& options) const {
  const Layers layers = layersOf(impl_->graph());
  const Adapters adapters = adaptersOf(impl_->graph(), layers);
  if (adapters.empty()) fail("the model has no adapter to save");
  const auto stripped = [&](const std::string& name) {
    return name.starts_with(options.stripPrefix) ? name.substr(options.stripPrefix.size()) : name;
  };
  PeftFolder contents{.baseModel = options.baseModel};
  for (const auto& [module, adapter] : adapters) {
    if (!module.starts_with(options.stripPrefix)) fail("{:?} does not begin with {:?}", module, options.stripPrefix);
    contents.adapters[stripped(module)] = adapter;
    contents.isFanInFanOut |= layers.at(module).isFanInFanOut;
  }
  for (const auto& [name, values] : trainableModules(impl_->model)) contents.weights[stripped(name)] = values;
  writePeft(contents, folder);
}

void SameDiff::loadLora(const std::filesystem::path& folder) {
  const PeftFolder contents = readPeft(folder);
  impl_->edit("loadLora", [&] {
    return withPath(folder, [&] {
      const Model base = withoutAdapters(impl_->model);
      const Layers layers = layersOf(*base.graph);
      NameMatcher moduleFor(mapped(layers, [](const auto& layer) { return layer.first; }), "layer");
      Adapters adapters;
      for (const auto& [module, adapter] : contents.adapters) adapters[moduleFor(module)] = adapter;
      Model next = withAdapters(base, layers, adapters);
      setTrainedWeights(next, contents.weights);
      return next;
    });
  });
}

}  // namespace dodiff
