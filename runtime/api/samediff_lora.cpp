// SameDiff's functions for low-rank adapters.

#include <algorithm>
#include <cmath>
#include <ranges>

#include <dodiff/shape.h>

#include "graph/evaluate.h"
#include "graph/io/files.h"
#include "graph/model/aliases.h"
#include "graph/model/patterns.h"
#include "graph/support/lists.h"
#include "graph/tensor/random.h"
#include "graph/walk.h"
#include "passes/compose/replace.h"
#include "passes/lora/peft.h"
#include "runtime/api/samediff_impl.h"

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

/// A variable as PyTorch's model has it.
struct Parameter {
  /// From either layout to the other.
  Tensor oriented(const Tensor& values) const {
    if (!isTransposed || values.rank() != 2) return values;
    Graph scratch;
    scratch.setOutputs({scratch.idOf(transpose(scratch.handle(scratch.addConstant(values))))});
    return evaluate(scratch, {})[0];
  }

  ValueId variable;
  bool isTransposed = false;
};

/// All but those of adapters, by their aliases or else their names.
std::map<std::string, Parameter> parametersOf(const Graph& graph) {
  std::map<std::string, Parameter> parameters;
  for (const ValueId variable : leaves(graph, kVariable)) {
    if (isAdapterName(graph.name(variable)) || !isFloat(graph.type(variable).dtype)) continue;
    std::vector<Alias> aliases = graph.names().aliasesOf(variable);
    std::erase_if(aliases, [](const Alias& alias) { return formOf(alias) != AliasForm::plain; });
    if (aliases.empty()) parameters[graph.name(variable)] = {variable};
    for (const Alias& alias : aliases) parameters[alias.name] = {variable, alias.isTransposed};
  }
  return parameters;
}

/// The parameters of each module that has a trainable one. PEFT saves and loads such modules whole.
TensorMap trainableModules(const Model& model) {
  const auto moduleOf = [](const std::string& name) { return name.substr(0, name.rfind('.')); };
  const std::map<std::string, Parameter> parameters = parametersOf(*model.graph);
  std::set<std::string> modules;
  for (const auto& [name, parameter] : parameters) {
    if (!model.frozen.contains(parameter.variable)) modules.insert(moduleOf(name));
  }
  TensorMap weights;
  for (const auto& [name, parameter] : parameters) {
    if (modules.contains(moduleOf(name)))
      weights[name] = parameter.oriented(model.graph->value(parameter.variable).variable->value());
  }
  return weights;
}

/// The file's values for the model's variables, by the names of those, in their types and layouts.
TensorMap matchWeights(const Graph& graph, const TensorMap& weights) {
  const std::map<std::string, Parameter> parameters = parametersOf(graph);
  NameMatcher nameFor(mapped(parameters, [](const auto& parameter) { return parameter.first; }), "variable");
  TensorMap matched;
  for (const auto& [key, values] : weights) {
    const Parameter& parameter = parameters.at(nameFor(key));
    const Type& type = graph.type(parameter.variable);
    const std::string& name = graph.name(parameter.variable);
    matched[name] = parameter.oriented(values).castTo(type.dtype);
    if (Type::of(matched[name]) != type)
      fail("{:?} is {}, and does not fit {:?}, {}", key, Type::of(values), name, type);
  }
  return matched;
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
      std::map<ValueId, Value> loaded;
      for (const auto& [name, values] : matchWeights(*next.graph, contents.weights)) {
        const ValueId variable = next.graph->resolve(VariableRef(name));
        // PEFT also saves an embedding that it has not trained.
        if (std::ranges::equal(values.bytes(), next.graph->value(variable).variable->value().bytes())) continue;
        loaded[variable] = {.type = Type::of(values), .variable = makeStoredVariable(values)};
        next.frozen.erase(variable);
      }
      next.graph->setLeaves(loaded);
      return next;
    });
  });
}

}  // namespace dodiff
