#include "ops/formats/samediff/import.h"

#include <algorithm>
#include <set>

#include "graph/assumed_sizes.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "ops/formats/common/dataflow/scope.h"
#include "ops/formats/common/steps.h"
#include "ops/formats/samediff/flat_file.h"
#include "ops/formats/samediff/training.h"
#include "ops/formats/samediff/translators.h"
#include "ops/formats/samediff/wiring.h"
#include "ops/support/family.h"

namespace dodiff {
namespace {

using namespace nd4j;

void checkOpsAreSupported(const std::vector<const flat::Node*>& nodes) {
  UnsupportedOps unsupported;
  for (const flat::Node* node : nodes) {
    checkCancelled();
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
      : graph_(graph), arrays_(arrays), sizes_(sizes), wiring_(file), names_(wiring_.names()) {}

  /// Returns the results that no op reads.
  Variables run() {
    const dataflow::Dataflow& steps = wiring_.steps();
    const dataflow::StepIds needed = steps.neededAsGraph();
    checkOpsAreSupported(mapped(steps.nodesIn(needed), [&](size_t node) { return wiring_.nodes()[node]; }));
    dataflow::Scope scope({steps, graph_, expansion_, std::bind_front(&Importer::translate, this)});
    for (const auto& [step, variable] : wiring_.leaves()) {
      checkCancelled();
      withContext([&] { return describe(steps[step]); },
                  [&] {
                    scope.bind(step,
                               {addLeaf(*variable, elementType(variable->dtype())).rename(textOf(variable->name()))});
                  });
    }
    scope.computeGraph(needed, std::bind_front(&Importer::withNames, this));
    return scope.compute(wiring_.outputs());
  }

 private:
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

  ForeignNode foreignNode(const flat::Node& node, Variables inputs, const DTypes& results,
                          ForeignAttributes attributes) {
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
    std::erase_if(types, [&](int64_t type) { return elementType(type) == results[0]; });
    addArguments(attributes, "dArgs", types);
    if (const Sizes axes = itemsOf<int64_t>(node.dimensions()); !axes.empty()) attributes["dimensions"] = axes;
    return {graph_, 0, std::move(inputs), std::vector(results.size(), true), std::move(attributes)};
  }

  Variables translate(const dataflow::Step& step, Variables inputs) {
    const flat::Node& node = *wiring_.nodes()[step.node];
    const ScopedValue origin(graph_.origin, Origin{textOf(node.name())});
    const DTypes types =
        mapped(wiring_.resultsOf(step.node), [](const flat::Variable* result) { return elementType(result->dtype()); });
    // Nearly all of them repeat an argument.
    ForeignAttributes properties = propertiesOf(node);
    properties[std::string(kResultType)] = std::string(toString(types[0]));
    const ForeignNode foreign = foreignNode(node, std::move(inputs), types, properties);
    Variables values = (*translators().find(step.op))(foreign);
    foreign.checkAllWasRead([&](std::string_view name) { return properties.contains(name); });
    if (values.size() < types.size()) fail("it has {} results, but the file names {}", values.size(), types.size());
    // A list, which an identity may pass on, is declared with the type of its handle or flow.
    if (wiring_.givesList(step.node) || step.kind == dataflow::Kind::identity) return values;
    const SDVariable first = values[0];
    values.resize(types.size());
    for (size_t i = 0; i < types.size(); ++i) values[i] = castTo(values[i], types[i]);
    if (step.isCheck) values.push_back(first);
    return values;
  }

  Variables withNames(const dataflow::Step& step, Variables values) {
    const std::vector<const flat::Variable*>& results = wiring_.resultsOf(step.node);
    // The name of an op stands for its first result, unless a variable has it.
    if (!step.name.empty() && names_.insert(step.name).second) values[0] = named(values[0], std::string(step.name));
    for (size_t i = 0; i < std::min(values.size(), results.size()); ++i) {
      values[i] = named(values[i], textOf(results[i]->name()));
    }
    return values;
  }

  Graph& graph_;
  ArrayReader& arrays_;
  InputSizes sizes_;
  const Wiring wiring_;
  Expansion expansion_;
  std::set<std::string_view> names_;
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
