#include "runtime/weights/matching.h"

#include <algorithm>
#include <set>

#include <fmt/ranges.h>

#include "graph/model/model_copy.h"
#include "graph/model/patterns.h"
#include "graph/model/sharing.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/suggestion.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "ops/tensor/gather.h"
#include "runtime/weights/renaming.h"

namespace dodiff {
namespace {

using Array = LazyArrays::value_type;

/// The tables of embeddings.
std::set<ValueId> gatheredLeaves(const Graph& graph) {
  std::set<ValueId> tables;
  for (const Node& node : graph.nodes()) {
    if (node.is(kGather)) tables.insert(behindIdentities(graph, node.inputs[0]));
  }
  return tables;
}

class Matcher {
 public:
  Matcher(const Graph& graph, const LazyArrays& arrays, const LoadWeightsOptions& options)
      : graph_(graph), weights_(keyedWeights(graph, options.only, options.exclude)) {
    for (const Array& array : arrays) {
      const std::string key = options.rename ? options.rename(array.first) : array.first;
      if (key.empty()) continue;
      if (const auto [other, isNew] = byKey_.emplace(key, &array); !isNew)
        fail("the arrays {:?} and {:?} are both renamed to {:?}", other->second->first, array.first, key);
    }
    for (const KeyedWeight& weight : weights_) firstKeys_.insert(weight.label());
  }

  Matching run() {
    std::vector<const KeyedWeight*> unmatched;
    for (const KeyedWeight& weight : weights_) {
      checkCancelled();
      const std::vector<Assignment> offers = offersFor(weight);
      for (const Assignment& offer : offers) used_.insert(offer.arrays.begin(), offer.arrays.end());
      if (offers.empty()) {
        if (weight.isExpected) unmatched.push_back(&weight);
      } else if (weight.isChosen && fit(offers)) {
        assign(weight, offers[0]);
      }
    }
    const std::set<ValueId> tables = gatheredLeaves(graph_);
    for (const KeyedWeight* weight : unmatched) {
      if (refusesParametersOf(*weight) || !weight->isChosen || followsTwin(*weight, tables)) continue;
      result_.report.missing.push_back(weight->label());
    }
    refuseBiasesWithoutPlace();
    listUnused();
    return result_;
  }

  /// The end of a message about a file that matches nothing.
  std::string example() const {
    if (weights_.empty()) return "the model has no weights";
    if (byKey_.empty()) return "the file has no arrays";
    const std::string& key = byKey_.begin()->first;
    const std::string nearest = nearestNames(key, mapped(weights_, std::mem_fn(&KeyedWeight::label)));
    return fmt::format("it has {:?}, and the model has {:?}{}", key, weights_[0].label(), nearest);
  }

 private:
  std::optional<Assignment> offerOf(ValueId value, const StoredForm& form) const {
    Assignment offer{value, form, {}};
    for (const std::string& key : form.keys) {
      if (!byKey_.contains(key)) return std::nullopt;
      offer.arrays.push_back(byKey_.at(key));
    }
    return offer;
  }

  /// The forms of the weight that the file has. Its own name goes first, unless that is a key with another meaning.
  std::vector<Assignment> offersFor(const KeyedWeight& weight) const {
    const std::string& name = graph_.name(weight.value);
    const std::vector<Alias>& aliases = graph_.names().aliasesOf(weight.value);
    if (!aliases.empty() && std::ranges::count(aliases, name, keyOf) == 0) {
      if (const std::optional<Assignment> own = offerOf(weight.value, {{name}})) return {*own};
    }
    std::vector<Assignment> offers;
    for (const StoredForm& form : weight.forms) {
      const bool isAnothers = !offers.empty() && firstKeys_.contains(form.keys[0]);
      if (const std::optional<Assignment> offer = offerOf(weight.value, form); offer && !isAnothers)
        offers.push_back(*offer);
    }
    return offers;
  }

  /// Notes the reason if they do not.
  bool fit(const std::vector<Assignment>& offers) {
    std::map<std::string, std::string>& mismatched = result_.report.mismatched;
    for (const Assignment& offer : offers) {
      for (const Array* array : offer.arrays) {
        if (const std::string reason = misfit(*array, offer); !reason.empty()) {
          mismatched[array->first] = reason;
          return false;
        }
      }
      if (&offer == offers.data() || identical(offer.read(graph_), offers[0].read(graph_))) continue;
      mismatched[offer.arrays[0]->first] =
          fmt::format("differs from {:?}, but both are the weight {:?}; untie that, or leave one out",
                      offers[0].arrays[0]->first, graph_.name(offer.value));
      return false;
    }
    return true;
  }

  /// Empty if the array fits.
  std::string misfit(const Array& array, const Assignment& offer) const {
    const Type& given = array.second.type;
    const Type needed = offer.form.arrayType(graph_.type(offer.value));
    const bool isCast = isFloat(given.dtype) && isFloat(needed.dtype);
    if (given.shape != needed.shape || (!isCast && given.dtype != needed.dtype)) {
      return fmt::format("is {}, but the weight {:?} takes {}{}", given, graph_.name(offer.value), needed,
                         nearestOfShape(offer.form.keys[0], given, needed));
    }
    if (!mayOverflow(given.dtype, needed.dtype) || isWithinRange(array.second.read(), needed.dtype)) return "";
    return fmt::format("has numbers that are too large for {}", needed.dtype);
  }

  std::string nearestOfShape(const std::string& key, const Type& given, const Type& needed) const {
    constexpr size_t kShown = 3;
    if (given.shape == needed.shape) return "";
    if (given.shape->size() == 2 && std::ranges::equal(*given.shape, *needed.shape | std::views::reverse))
      return ", its transpose";
    std::multimap<size_t, std::string> ranked;
    for (const KeyedWeight& weight : weights_) {
      if (weight.isExpected && weight.forms[0].arrayType(graph_.type(weight.value)).shape == given.shape)
        ranked.emplace(editDistance(key, weight.label()), fmt::format("{:?}", weight.label()));
    }
    const std::vector<std::string> names = mapped(ranked, [](const auto& entry) { return entry.second; });
    return names.empty() ? "" : fmt::format("; nearest of that shape: {}", fmt::join(partOf(names, 0, kShown), ", "));
  }

  void assign(const KeyedWeight& weight, const Assignment& assignment) {
    result_.assignments.push_back(assignment);
    result_.report.loaded.push_back(weight.label());
  }

  /// For a weight that is folded or quantized: whether the file has the parameters that it was made from.
  bool refusesParametersOf(const KeyedWeight& weight) {
    const std::string_view module = moduleOf(weight.label());
    const bool isQuantized = weight.label() == keyIn(module, "qweight");
    if (!isQuantized && weight.forms[0].form != AliasForm::folded) return false;
    const std::string key = isQuantized ? keyIn(module, "weight") : std::string(keyOf({weight.label()}));
    // Where the exporter has left only the module's name, any of its parameters may be the one.
    const auto isSource = [&](const auto& entry) {
      if (byKey_.contains(key) || isQuantized) return entry.first == key;
      return moduleOf(entry.first) == module && !used_.contains(entry.second);
    };
    const auto source = std::ranges::find_if(byKey_, isSource);
    if (source == byKey_.end()) return false;
    used_.insert(source->second);
    if (!weight.isChosen) return true;
    result_.report.mismatched[source->second->first] = fmt::format(
        "cannot be loaded, since {:?} is {}", graph_.name(weight.value),
        isQuantized ? "quantized; load the weights into the model of floats, and quantize that"
                    : "computed from it, as when an exporter folds a batch norm into a convolution; export with "
                      "optimize=False, or with do_constant_folding=False");
    return true;
  }

  /// Exporters store a layer that is tied to an embedding as a copy, and checkpoints have only one of the two.
  bool followsTwin(const KeyedWeight& weight, const std::set<ValueId>& tables) {
    const StoredForm& form = weight.forms[0];
    const Type type = form.arrayType(graph_.type(weight.value));
    if (form.form != AliasForm::plain || type.shape->size() != 2) return false;
    const auto isTwin = [&](const Assignment& other) {
      return tables.contains(other.value) != tables.contains(weight.value) && other.form.form == AliasForm::plain &&
             (form.isTransposed || other.form.isTransposed) && other.form.arrayType(graph_.type(other.value)) == type &&
             identical(form.arrayOf(contentsOf(graph_.value(weight.value)), 0),
                       other.form.arrayOf(contentsOf(graph_.value(other.value)), 0));
    };
    const auto twin = std::ranges::find_if(result_.assignments, isTwin);
    if (twin == result_.assignments.end()) return false;
    assign(weight, {weight.value, form, twin->arrays});
    return true;
  }

  /// Exporters drop a bias of zeros. Its layer cannot then compute what the checkpoint's does.
  void refuseBiasesWithoutPlace() {
    const std::set<std::string> loaded(result_.report.loaded.begin(), result_.report.loaded.end());
    for (const auto& [key, bias] : byKey_) {
      const std::string weight = keyIn(moduleOf(key), "weight");
      if (key != keyIn(moduleOf(key), "bias") || used_.contains(bias) || !loaded.contains(weight)) continue;
      const Tensor values = bias->second.read();
      const auto isTied = [&](const Array* other) {
        return other->second.type == bias->second.type && identical(other->second.read(), values);
      };
      if (identical(values, Tensor::zeros(values.dataType(), values.shape())) || std::ranges::any_of(used_, isTied))
        continue;
      used_.insert(bias);
      result_.report.mismatched[bias->first] =
          fmt::format("is not all zeros, but the model has no bias beside {:?}", weight);
    }
  }

  void listUnused() {
    std::vector<std::string> keys;
    for (const auto& [key, array] : byKey_) {
      // PyTorch's batch norms count their steps, which no graph reads.
      if (used_.contains(array) || key.ends_with("num_batches_tracked")) continue;
      result_.report.unused.push_back(array->first);
      keys.push_back(key);
    }
    std::vector<std::string> wanted = result_.report.missing;
    for (std::string& label : wanted) label = std::string(keyOf({label}));
    result_.report.suggestedRule = bestChangeOfPrefix(keys, wanted);
  }

  const Graph& graph_;
  const std::vector<KeyedWeight> weights_;
  /// By their new names.
  std::map<std::string, const Array*> byKey_;
  std::set<std::string> firstKeys_;
  std::set<const Array*> used_;
  Matching result_;
};

}  // namespace

Tensor Assignment::read(const Graph& graph) const {
  return form.weightOf(mapped(arrays, [](const Array* array) { return array->second.read(); }), graph.type(value));
}

Matching matchWeights(const Graph& graph, const LazyArrays& arrays, const LoadWeightsOptions& options) {
  Matcher matcher(graph, arrays, options);
  Matching matching = matcher.run();
  const WeightReport& report = matching.report;
  if (!report.mismatched.empty() && (!options.skipMismatched || report.loaded.empty())) {
    const auto& [name, reason] = *report.mismatched.begin();
    const size_t others = report.mismatched.size() - 1;
    fail("the array {:?} {}{}{}", name, reason, others > 0 ? fmt::format("\n{} more do not fit", others) : "",
         report.loaded.empty() ? "" : "\nskipMismatched, or --skip-mismatched, loads the rest");
  }
  if (report.loaded.empty() && report.suggestedRule) {
    fail("no array has the name of a weight; some would if {0:?} were renamed to {1:?}, as by --rename '{0}={1}'",
         report.suggestedRule->first, report.suggestedRule->second);
  }
  if (report.loaded.empty()) fail("no array has the name of a weight: {}", matcher.example());
  if (options.strict && (!report.missing.empty() || !report.unused.empty())) {
    const std::string text = report.toString();
    fail("the file does not match the model:{}", text.substr(text.find('\n')));
  }
  return matching;
}

}  // namespace dodiff
