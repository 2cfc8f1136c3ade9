#include "passes/input_shapes/input_shapes.h"

#include <algorithm>

#include <absl/strings/match.h>

#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/support/suggestion.h"
#include "passes/input_shapes/free_batch.h"
#include "passes/input_shapes/resize_inputs.h"

namespace dodiff {
namespace {

/// An axis of an input whose size was a number, and gets another size.
struct Change {
  bool isCalledBatch() const { return absl::StrContainsIgnoreCase(to.name().value_or(""), "batch"); }

  size_t input;
  size_t axis;
  int64_t from;
  Dim to;
};

size_t inputCalled(const Graph& graph, const std::string& name) {
  const std::vector<std::string> names = mapped(graph.inputs(), [&](ValueId input) { return graph.name(input); });
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) fail("cannot set the shape of {:?}, which is no input{}", name, suggestion(name, names));
  return found - names.begin();
}

/// A name stands for one size, so what replaces it in one input does so in all.
InputShapes shapesOfAllInputs(const Graph& graph, const std::map<std::string, Shape>& given) {
  InputShapes shapes = mapped(graph.inputs(), [&](ValueId input) { return graph.type(input).shape; });
  std::map<std::string, Dim> replacements;
  for (const auto& [name, shape] : given) {
    const Type& type = graph.type(graph.inputs()[inputCalled(graph, name)]);
    const auto isSize = [](const Dim& size) { return !size.isNumber() || size.number() >= 0; };
    if ((type.shape && type.shape->size() != shape.size()) || !std::ranges::all_of(shape, isSize))
      fail("cannot give {:?}, which is {}, the shape {}", name, type, toString(shape));
    for (size_t axis = 0; type.shape && axis < shape.size(); ++axis) {
      if (const std::optional<std::string> old = (*type.shape)[axis].name()) replacements.emplace(*old, shape[axis]);
    }
  }
  for (std::optional<Shape>& shape : shapes) {
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      const auto found = replacements.find((*shape)[axis].name().value_or(""));
      if (found != replacements.end()) (*shape)[axis] = found->second;
    }
  }
  for (const auto& [name, shape] : given) shapes[inputCalled(graph, name)] = shape;
  return shapes;
}

std::vector<Change> changesOfNumbers(const Graph& graph, const InputShapes& shapes) {
  std::vector<Change> changes;
  for (size_t input = 0; input < shapes.size(); ++input) {
    const Shape old = graph.type(graph.inputs()[input]).shape.value_or(Shape{});
    for (size_t axis = 0; axis < old.size(); ++axis) {
      const Dim& size = shapes[input].value()[axis];
      if (old[axis].isNumber() && old[axis] != size) changes.push_back({input, axis, old[axis].number(), size});
    }
  }
  return changes;
}

/// The batch is the size that is called so, or else that of a first axis. It is none if an input has it already.
std::vector<Change> changesOfBatch(const Graph& graph, std::vector<Change> changes) {
  auto first = std::ranges::find_if(changes, &Change::isCalledBatch);
  if (first == changes.end()) first = std::ranges::find(changes, 0, &Change::axis);
  if (first == changes.end() || first->from == 0) return {};
  const Change batch = *first;
  const auto hasBatch = [&](ValueId id) {
    return std::ranges::count(graph.type(id).shape.value_or(Shape{}), batch.to) > 0;
  };
  if (!batch.to.isNumber() && std::ranges::any_of(graph.inputs(), hasBatch)) return {};
  std::erase_if(changes, [&](const Change& change) {
    return change.from != batch.from || change.to != batch.to || (batch.to.isNumber() && change.axis != 0);
  });
  const auto twice = std::ranges::adjacent_find(changes, {}, &Change::input);
  if (twice != changes.end()) fail("{:?} cannot have two batch axes", graph.name(graph.inputs()[twice->input]));
  return changes;
}

/// Inference lets a name pass for any number. So a size counts as free only if the graph takes a second number for it.
void checkIsFree(const Model& model, const InputShapes& shapes, const Change& freed) {
  const auto tryWith = [&](int64_t size) {
    InputShapes probe = shapes;
    for (const Change& change : changesOfNumbers(*model.graph, shapes)) {
      if (!change.to.isNumber()) probe[change.input].value()[change.axis] = change.to == freed.to ? size : change.from;
    }
    withContext([&] { return fmt::format("cannot free the size {}; if it is {}", freed.to, size); },
                [&] { resizeInputs(model, probe); });
  };
  try {
    tryWith(std::max<int64_t>(freed.from / 2, 1) == freed.from ? 2 : (freed.from + 1) / 2);
  } catch (const Error&) {
    tryWith(2 * freed.from);
  }
}

Model withOtherSizes(const Model& model, const InputShapes& shapes) {
  for (const Change& change : changesOfNumbers(*model.graph, shapes)) {
    if (!change.to.isNumber()) checkIsFree(model, shapes, change);
  }
  return resizeInputs(model, shapes);
}

Model withGivenShapes(const Model& model, const std::map<std::string, Shape>& given) {
  const Graph& graph = *model.graph;
  const InputShapes shapes = shapesOfAllInputs(graph, given);
  const std::vector<Change> batch = changesOfBatch(graph, changesOfNumbers(graph, shapes));
  InputShapes withOldBatch = shapes;
  std::map<size_t, int64_t> axes;
  for (const Change& change : batch) {
    withOldBatch[change.input].value()[change.axis] = change.from;
    axes[change.input] = static_cast<int64_t>(change.axis);
  }
  const Model resized = withContext([] { return "cannot change the inputs' shapes"; },
                                    [&] { return withOtherSizes(model, withOldBatch); });
  if (batch.empty()) return resized;
  try {
    return withContext(
        [&] { return fmt::format("cannot change the batch size from {} to {}", batch[0].from, batch[0].to); },
        [&] { return freeBatch(resized, axes, batch[0].from, batch[0].to); });
  } catch (const Error& refusal) {
    if (batch[0].isCalledBatch() || batch[0].from == 1) throw;
    // A first axis may also be the length of a sequence.
    try {
      return withOtherSizes(model, shapes);
    } catch (const Error&) {
      throw Error(refusal.what());
    }
  }
}

/// Of the sizes that a file has declared, only the names for those that the graph does not know still hold.
void renewDeclaration(std::optional<Type>& declared, const Type& type) {
  if (!declared || !declared->shape || !type.shape || declared->shape->size() != type.shape->size()) {
    declared.reset();
    return;
  }
  for (size_t axis = 0; Dim& old : *declared->shape) {
    const Dim& size = (*type.shape)[axis++];
    if (size.isNumber() || size.name()) {
      old = size;
    } else if (old.isNumber()) {
      old = Dim::unknown();
    }
  }
}

}  // namespace

Model withInputShapes(const Model& model, const std::map<std::string, Shape>& given) {
  Model resized = withGivenShapes(model, given);
  for (auto& [id, value] : resized.annotations.values) renewDeclaration(value.declared, resized.graph->type(id));
  return resized;
}

}  // namespace dodiff
