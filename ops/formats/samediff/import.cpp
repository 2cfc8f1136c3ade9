#include "ops/formats/samediff/import.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/assumed_sizes.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/samediff/flat_file.h"
#include "ops/formats/samediff/training.h"
#include "ops/formats/samediff/translators.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

using namespace nd4j;

/// A value's producer, and its place among that one's results.
using Key = std::pair<int32_t, int32_t>;

Key keyOf(const flat::ValueId* id) {
  if (id == nullptr) fail("it has no id");
  return {id->producer(), id->result()};
}

void checkOpsAreSupported(const std::vector<const flat::Node*>& nodes) {
  constexpr int8_t kLogicFamily = 119;
  UnsupportedOps unsupported;
  for (const flat::Node* node : nodes) {
    checkCancelled();
    if (node->family() == kLogicFamily) {
      fail(
          "{} {:?} belongs to the control-flow frame of an ifCond or whileLoop, and those cannot be imported; "
          "build that part with dodiff's ifCond, whileLoop or scan",
          textOf(node->op()), textOf(node->name()));
    }
    if (translators().find(textOf(node->op())) == nullptr) unsupported.add(textOf(node->op()), textOf(node->name()));
  }
  unsupported.check([&] {
    Overview overview;
    for (const flat::Node* node : nodes) ++overview.ops[textOf(node->op())];
    return overview;
  });
}

template <class Item>
void addArguments(ForeignAttributes& attributes, std::string_view list, const std::vector<Item>& items) {
  for (size_t i = 0; i < items.size(); ++i) attributes[argumentName(list, i)] = items[i];
}

/// Those that are one number.
ForeignAttributes propertiesOf(const flat::Node& node) {
  ForeignAttributes properties;
  for (const flat::Property* property : tablesOf(node.properties())) {
    checkCancelled();
    const auto add = [&](const auto& items) {
      if (items.size() == 1) properties[textOf(property->name())] = items[0];
    };
    add(itemsOf<int64_t>(property->ints()));
    add(itemsOf<int64_t>(property->longs()));
    add(itemsOf<int64_t>(property->bools()));
    add(itemsOf<double>(property->doubles()));
  }
  return properties;
}

/// What becomes of the numbers in the placeholders' shapes.
enum class InputSizes : uint8_t { assumed, free };

/// SameDiff checks no feed against its placeholder's sizes, and one that is declared without any may have every rank.
SDVariable addInput(Graph& graph, DType dtype, Sizes sizes, InputSizes use) {
  if (use == InputSizes::free) std::ranges::fill(sizes, -1);
  Sizes fixedAxes;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] >= 0) fixedAxes.push_back(axis);
  }
  const Type type{dtype, sizes.empty() ? std::nullopt : std::optional(withFreeSizes(sizes))};
  return graph.handle(addPlaceholder(graph, type, fixedAxes));
}

class Importer {
 public:
  Importer(const flat::Graph& file, Graph& graph, ArrayReader& arrays, InputSizes sizes)
      : graph_(graph), arrays_(arrays), sizes_(sizes), nodes_(tablesOf(file.nodes())) {
    checkOpsAreSupported(nodes_);
    for (const flat::Variable* variable : tablesOf(file.variables())) {
      withContext([&] { return fmt::format("variable {:?}", textOf(variable->name())); }, [&] { declare(*variable); });
    }
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!producers_.emplace(nodes_[i]->id(), i).second) fail("two ops have the id {}", nodes_[i]->id());
    }
  }

  /// Returns the results that no op reads.
  Variables run() {
    for (const size_t next : dependencyOrder(nodes_.size(), [&](size_t i) { return dependenciesOf(*nodes_[i]); })) {
      checkCancelled();
      const flat::Node& node = *nodes_[next];
      const ScopedValue origin(graph_.origin, Origin{textOf(node.name())});
      withContext([&] { return fmt::format("{} {:?}", textOf(node.op()), textOf(node.name())); },
                  [&] { import(node); });
    }
    Variables unread;
    for (const auto& [key, entry] : entries_) {
      if (!entry.value) fail("no op computes {:?}", entry.name);
      if (entry.isResult && !entry.isRead) unread.push_back(entry.value);
    }
    return unread;
  }

 private:
  struct Entry {
    std::string name;
    DType dtype;
    bool isResult;
    SDVariable value;
    bool isRead = false;
  };

  void declare(const flat::Variable& variable) {
    checkCancelled();
    if (isStringType(variable.dtype()) && variable.kind() == flat::Kind_Constant) {
      strings_.insert(keyOf(variable.id()));
      return;
    }
    Entry entry{textOf(variable.name()), elementType(variable.dtype()), variable.kind() == flat::Kind_Result};
    if (!names_.insert(entry.name).second) fail("the name is defined twice");
    if (!entry.isResult) entry.value = addLeaf(variable, entry.dtype).rename(entry.name);
    if (!entries_.emplace(keyOf(variable.id()), std::move(entry)).second) fail("another variable has the same id");
  }

  SDVariable addLeaf(const flat::Variable& variable, DType dtype) {
    if (variable.kind() == flat::Kind_Placeholder)
      return addInput(graph_, dtype, itemsOf<int64_t>(variable.shape()), sizes_);
    if (variable.kind() != flat::Kind_Variable && variable.kind() != flat::Kind_Constant) {
      fail("it is a sequence, or of another kind that is not supported");
    }
    if (variable.value() == nullptr) fail("the file holds no array for it");
    const VariableType kind = variable.kind() == flat::Kind_Variable ? VariableType::variable : VariableType::constant;
    return addStored(graph_, arrays_.read(*variable.value()).castTo(dtype), kind);
  }

  std::vector<Dependency> dependenciesOf(const flat::Node& node) const {
    std::vector<Dependency> dependencies;
    for (const flat::ValueId* input : tablesOf(node.inputs())) {
      const auto producer = producers_.find(input->producer());
      const auto entry = entries_.find(keyOf(input));
      if (producer != producers_.end() && entry != entries_.end()) {
        dependencies.push_back({producer->second, entry->second.name});
      }
    }
    return dependencies;
  }

  Variables inputsOf(const flat::Node& node) {
    Variables inputs;
    for (const flat::ValueId* input : tablesOf(node.inputs())) {
      if (strings_.contains(keyOf(input))) {
        if (textOf(node.op()) == "Assert" && !inputs.empty()) continue;
        fail("its input {} holds strings, which are not supported", inputs.size());
      }
      const auto found = entries_.find(keyOf(input));
      if (found == entries_.end() || !found->second.value) fail("nothing defines its input {}", inputs.size());
      found->second.isRead = true;
      inputs.push_back(found->second.value);
    }
    return inputs;
  }

  std::vector<Entry*> resultsOf(const flat::Node& node) {
    std::vector<Entry*> results;
    for (auto next = entries_.find({node.id(), 0}); next != entries_.end() && next->second.isResult;
         next = entries_.find({node.id(), results.size()})) {
      results.push_back(&next->second);
    }
    if (results.empty()) fail("it has no result");
    return results;
  }

  ForeignNode foreignNode(const flat::Node& node, const std::vector<Entry*>& results, ForeignAttributes attributes) {
    Variables inputs = inputsOf(node);
    std::vector<double> reals = itemsOf<double>(node.reals());
    if (node.scalar() != nullptr) {
      const Tensor scalar = arrays_.read(*node.scalar()).reshape({});
      // Some ops say it twice.
      if (reals.size() == 1 && static_cast<float>(reals[0]) == scalar.item<float>()) reals.clear();
      inputs.push_back(
          graph_.handle(graph_.addConstant(scalar.castTo(inputs.empty() ? scalar.dataType() : inputs[0].dataType()))));
    }
    addArguments(attributes, kRealArguments, reals);
    addArguments(attributes, kIntegerArguments, itemsOf<int64_t>(node.integers()));
    addArguments(attributes, kBoolArguments, itemsOf<int64_t>(node.bools()));
    addArguments(attributes, "sArgs", itemsOf<int64_t>(node.strings()));
    std::vector<int64_t> types = itemsOf<int64_t>(node.types());
    std::erase_if(types, [&](int64_t type) { return elementType(type) == results[0]->dtype; });
    addArguments(attributes, "dArgs", types);
    if (const Sizes axes = itemsOf<int64_t>(node.dimensions()); !axes.empty()) attributes["dimensions"] = axes;
    return {graph_, 0, std::move(inputs), std::vector(results.size(), true), std::move(attributes)};
  }

  void import(const flat::Node& node) {
    const std::vector<Entry*> results = resultsOf(node);
    // Nearly all of them repeat an argument.
    ForeignAttributes properties = propertiesOf(node);
    properties[std::string(kResultType)] = std::string(toString(results[0]->dtype));
    const ForeignNode foreign = foreignNode(node, results, properties);
    const Variables values = (*translators().find(textOf(node.op())))(foreign);
    foreign.checkAllWasRead([&](std::string_view name) { return properties.contains(name); });
    if (values.size() < results.size()) fail("it has {} results, but the file names {}", values.size(), results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      SDVariable value = castTo(values[i], results[i]->dtype);
      // The name of an op stands for its first result, unless a variable has it.
      if (const std::string name = textOf(node.name()); i == 0 && !name.empty() && names_.insert(name).second) {
        value = named(value, name);
      }
      results[i]->value = named(value, results[i]->name);
    }
  }

  Graph& graph_;
  ArrayReader& arrays_;
  InputSizes sizes_;
  std::vector<const flat::Node*> nodes_;
  /// The places of the nodes, by their ids.
  std::map<int32_t, size_t> producers_;
  std::map<Key, Entry> entries_;
  /// The constants that hold strings. Only an Assert may read them, for a message that is left out here.
  std::set<Key> strings_;
  std::set<std::string> names_;
};

Model importWith(const flat::Graph& file, InputSizes sizes) {
  Model model;
  ArrayReader arrays;
  model.graph->setOutputs(model.graph->idsOf(Importer(file, *model.graph, arrays, sizes).run()));
  importTraining(file, arrays, model);
  return model;
}

std::optional<Model> tryWithFreeSizes(const flat::Graph& file) {
  try {
    return importWith(file, InputSizes::free);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Model importSameDiff(std::span<const std::byte> bytes) {
  const flat::Graph& file = verifiedGraph(bytes);
  try {
    return importWith(file, InputSizes::assumed);
  } catch (const Error&) {
    // The declared sizes may not even fit the weights.
    if (std::optional<Model> model = tryWithFreeSizes(file)) return *std::move(model);
    throw;
  }
}

}  // namespace dodiff
