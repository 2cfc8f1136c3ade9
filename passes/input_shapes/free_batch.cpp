#include "passes/input_shapes/free_batch.h"

#include <algorithm>

#include <dodiff/slicing.h>

#include "graph/model/model_copy.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "ops/control_flow/ops.h"
#include "ops/image/resize.h"
#include "ops/nn/batch_norm.h"
#include "ops/nn/quantization.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/positions.h"
#include "ops/support/transform_rules.h"
#include "ops/tensor/gather.h"
#include "passes/autodiff/batching.h"
#include "passes/input_shapes/example_counts.h"

namespace dodiff {
namespace {

/// Copies a graph or a region, node by node.
class BatchFollower {
 public:
  BatchFollower(const Graph& old, Graph& graph, const BatchSizes& sizes)
      : values(old.valueCount()),
        old_(old),
        graph_(graph),
        sizes_(sizes),
        repetitions_(old, sizes.old),
        counts_(old, values, sizes.old) {}

  void follow(const Node& node) {
    checkCancelled();
    const ScopedValue origin(graph_.origin, node.isLeaf() ? node.origin : old_.originOf(node));
    const BatchedValues results = resultsOf(node);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = named(results[i], node.outputs[i]);
    counts_.track(node);
  }

  /// The region's results, for arguments that are in this follower's graph.
  BatchedValues run(const BatchedValues& arguments) {
    for (size_t i = 0; i < arguments.size(); ++i) values[old_.inputs()[i]] = arguments[i];
    for (const NodeId id : nodesUpTo(old_, old_.outputs(), [&](ValueId id) { return !!values[id].value; }))
      follow(old_.node(id));
    return mapped(old_.outputs(), [&](ValueId id) { return values[id]; });
  }

  /// By the old value.
  BatchedValues values;

 private:
  const std::optional<Shape>& oldShape(ValueId value) const { return old_.type(value).shape; }
  BatchedValues operandsOf(const Node& node) const {
    return mapped(node.inputs, [&](ValueId id) { return values[id]; });
  }

  BatchedValues copied(const Node& node, const BatchedValues& operands) const {
    const ValueIds ids = mapped(operands, [&](const BatchedValue& x) { return graph_.idOf(x.value); });
    return mapped(graph_.addCopy(old_, node, ids).outputs, [&](ValueId id) { return BatchedValue{graph_.handle(id)}; });
  }

  /// The name goes to the value that stands for the old one, and not to a step on the way.
  BatchedValue named(BatchedValue x, ValueId old) const {
    const std::string& name = old_.name(old);
    Names& names = graph_.names();
    if (!old_.names().isChosen(old) || x.value.name() == name) return x;
    if (const std::optional<ValueId> holder = names.find(name)) names.markMadeUp(*holder);
    if (names.isChosen(graph_.idOf(x.value))) x.value = identity(x.value);
    names.choose(graph_.idOf(x.value), name);
    return x;
  }

  BatchedValues resultsOf(const Node& node) {
    BatchedValues operands = operandsOf(node);
    const bool computes = std::ranges::any_of(node.outputs, [&](ValueId id) { return isFloat(old_.type(id).dtype); });
    for (size_t i = 0; i < operands.size(); ++i) {
      if (node.op->role(i) == Role::sizesOnly) operands[i] = {sizes_.oldLike(operands[i])};
      if (node.op->role(i) == Role::data && computes) operands[i].value = counts_.updated(node.inputs[i]);
    }
    if (node.op->name == "random_uniform" && oldShape(node.outputs[0])) return drawnForEach(node, operands);
    if (std::ranges::none_of(operands, &BatchedValue::isBatched)) {
      counts_.checkDivisor(node);
      return copied(node, operands);
    }
    try {
      return withContext([&] { return old_.describe(node); }, [&] { return alongBatchAxis(node, operands); });
    } catch (const Cancelled&) {
      throw;
    } catch (const Error&) {
      if (sizes_.old > 1) throw;
    }
    return byBatchingRule(node, operands);
  }

  BatchedValues alongBatchAxis(const Node& node, const BatchedValues& operands) {
    const auto hasRank = [&](ValueId id) { return oldShape(id).has_value(); };
    if (!std::ranges::all_of(node.outputs, hasRank)) fail("the rank of its result is not known");
    if (node.is(kIf)) return throughBranch(node, operands);
    if (node.is(kScan)) return throughScan(node, operands);
    const size_t leader =
        std::ranges::find_if(operands, [](const BatchedValue& x) { return x.place.has_value(); }) - operands.begin();
    if (leader == operands.size()) fail("its operands have lost the batch axis");
    const BatchAxis& place = operands[leader].place.value();
    const Shape& to = oldShape(node.outputs[0]).value();
    for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
      const std::optional<Lanes> lanes = lanesOf(old_, node, axis);
      if (lanes && lanes->axes[leader] == place.axis) return alongLanes(node, operands, *lanes, {axis, place.outer});
    }
    const bool isOnlyData = std::ranges::count_if(operands, &BatchedValue::isBatched) == 1 && leader == 0;
    if (node.is(kReshape) && isOnlyData) return {reshaped(node, operands[0])};
    if (node.op->traits.reduction && isOnlyData && sizes_.old > 1) return copied(node, operands);
    if (const std::optional<Tensor> indices =
            isOnlyData ? indicesWithinExample(old_, node, place, sizes_.old) : std::nullopt)
      return {gatheredFromEach(node, operands[0], *indices)};
    fail("it does not keep the examples apart");
  }

  BatchedValues alongLanes(const Node& node, BatchedValues operands, const Lanes& lanes, const BatchAxis& place) {
    const Shape& to = oldShape(node.outputs[0]).value();
    for (size_t i = 0; i < operands.size(); ++i) {
      const std::optional<int64_t> axis = lanes.axes[i];
      if (!axis && operands[i].isBatched()) fail("it does not keep the examples apart");
      if (!axis) continue;
      const Dim& size = oldShape(node.inputs[i]).value()[*axis];
      if (size == 1 && lanes.broadcasts && !operands[i].isBatched()) continue;
      if (size != to[place.axis]) fail("it repeats the examples");
      operands[i] = inPlace(node.inputs[i], operands[i], {*axis, place.outer});
    }
    if (node.is(kBroadcast)) operands[1].value = withItem(operands[1].value, place.axis - std::ssize(to), 1);
    if (node.is(kResize) && !isFloat(operands[1].value.dataType()) &&
        elementCount(operands[1].value.getShape()) == to.size())
      operands[1].value = withItem(operands[1].value, place.axis - std::ssize(to), sizes_.grown(to[place.axis]));
    BatchedValues results = copied(node, operands);
    // The further results of these two are figures of the whole batch.
    const bool summarizes = node.is(kTrainingBatchNorm) || node.is(kDynamicQuantize);
    for (size_t i = 0; i < results.size(); ++i) {
      if (i == 0 || !summarizes) results[i].place = place;
    }
    return results;
  }

  /// The list with another item at an index that counts from its end, if it is that long.
  static SDVariable withItem(const SDVariable& list, int64_t index, const Dim& item) {
    const int64_t length = elementCount(list.getShape()).number();
    if (length + index < 0) return list;
    const auto part = [&](int64_t begin, int64_t end) {
      return stridedSlice(reshape(list, {-1}), {begin}, {end}, {1});
    };
    const SDVariable middle = castTo(toVariable(Shape{item}, list), list.dataType());
    return concat({part(0, length + index), middle, part(length + index + 1, length)}, 0);
  }

  /// The value with its examples in that place. One that has none is repeated.
  BatchedValue inPlace(ValueId old, const BatchedValue& x, const BatchAxis& place) {
    if (x.place == place) return x;
    if (x.isStacked && oldShape(old).value()[place.axis] == 1) return BatchSizes::unstacked(x.value, place.axis);
    if (x.isBatched()) fail("its operands have the examples along different axes");
    if (!repetitions_.repeats(old, place)) {
      fail("its operand {:?} is {}, and is not known to be the same for each of the {} examples", old_.name(old),
           old_.type(old), sizes_.old);
    }
    return sizes_.repeated(x.value, place);
  }

  BatchedValue reshaped(const Node& node, const BatchedValue& x) const {
    Shape to = oldShape(node.outputs[0]).value();
    const std::optional<BatchAxis> place =
        reshapedBatchAxis(oldShape(node.inputs[0]).value(), *x.place, to, sizes_.old);
    if (!place) fail("no axis of {} holds the examples", toString(to));
    to[place->axis] = sizes_.grown(to[place->axis]);
    return {reshape(x.value, to), place};
  }

  /// For a gather that has a row of `indices` for each example, as `x[arange(batch), ...]` does.
  BatchedValue gatheredFromEach(const Node& node, const BatchedValue& x, const Tensor& indices) const {
    const SDVariable first = constantBeside(x.value, indices);
    Sizes strides(node.is(kGather) ? 1 : indices.shape().back());
    strides[0] = oldShape(node.inputs[0]).value()[0].number() / sizes_.old;
    const SDVariable examples = iota(reshape(toVariable(Shape{sizes_.next}, x.value), {}));
    const SDVariable offsets =
        expandDims(examples, axisRange(1, indices.rank())) * constantBeside(x.value, toTensor(strides));
    return {copied(node, {x, {first + offsets}})[0].value, BatchAxis{}};
  }

  /// Examples do not share their noise. They lie as in the latest value of its shape, which it is mostly for.
  BatchedValues drawnForEach(const Node& node, BatchedValues operands) const {
    const Shape& shape = oldShape(node.outputs[0]).value();
    std::optional<BatchAxis> place;
    for (ValueId value = node.outputs[0]; !place && value-- > 0;) {
      if (oldShape(value) == shape) place = values[value].place;
    }
    if (!place && !shape.empty() && shape[0] == sizes_.old) place.emplace();
    if (!place && sizes_.old > 1) return copied(node, operands);
    SDVariable& sizes = operands[1].value;
    sizes = place ? withItem(sizes, place->axis - std::ssize(shape), sizes_.grown(shape[place->axis]))
                  : concat({toVariable(Shape{sizes_.next}, sizes), castTo(sizes, DType::i64)}, 0);
    return {{copied(node, operands)[0].value, place, !place}};
  }

  /// A copy of the region for arguments of these forms. `finish` may change its results.
  Region followed(const Graph& region, BatchedValues arguments,
                  const std::function<void(BatchFollower&, BatchedValues&)>& finish) const {
    const auto copy = std::make_shared<Graph>();
    for (BatchedValue& argument : arguments)
      argument.value = copy->handle(copy->addParameter({.type = typeOf(argument.value)}));
    BatchFollower inner(region, *copy, sizes_);
    BatchedValues results = inner.run(arguments);
    finish(inner, results);
    copy->setOutputs(mapped(results, [&](const BatchedValue& result) { return copy->idOf(result.value); }));
    return copy;
  }

  BatchedValues throughBranch(const Node& node, const BatchedValues& operands) const {
    if (operands[0].isBatched()) fail("its condition depends on the example");
    if (const Tensor* condition = knownValue(operands[0].value)) {
      Graph taken = *node.regions[condition->item<bool>() ? 0 : 1];
      for (ValueId id = 0; id < taken.valueCount(); ++id) taken.names().markMadeUp(id);
      return BatchFollower(taken, graph_, sizes_).run(partOf(operands, 1));
    }
    Node changed = node;
    BatchedValues forms;
    for (Region& region : changed.regions) {
      region = followed(*region, partOf(operands, 1), [&](BatchFollower&, const BatchedValues& results) {
        if (forms.empty()) forms = results;
        const auto formOf = [](const BatchedValue& x) { return std::pair(x.place, x.isStacked); };
        if (!std::ranges::equal(results, forms, {}, formOf, formOf)) fail("its branches differ in their batch axes");
      });
    }
    const BatchedValues results = copied(changed, operands);
    for (size_t i = 0; i < forms.size(); ++i) forms[i].value = results[i].value;
    return forms;
  }

  /// What the body of a scan gets in one step. A first state that was made for the old batch size gets the new one.
  BatchedValues argumentsOfScan(const Node& node, BatchedValues& operands) {
    const BodyParts parts(node);
    if (operands[0].isBatched()) fail("its number of steps depends on the example");
    BatchedValues arguments;
    for (size_t i = 1; i < operands.size(); ++i) {
      const Shape shape = oldShape(node.inputs[i]).value_or(Shape{});
      const bool isState = i <= parts.states;
      if (isState && !operands[i].isBatched() && !shape.empty() && shape[0] == sizes_.old)
        operands[i] = inPlace(node.inputs[i], operands[i], {});
      BatchedValue& argument = arguments.emplace_back(operands[i]);
      if (isState || i > parts.firstCapture()) continue;
      if (argument.isStacked || (argument.place && argument.place->axis-- == 0)) fail("it steps through the examples");
      argument.value = exampleLike({argument.value, true});
    }
    return arguments;
  }

  BatchedValues throughScan(const Node& node, BatchedValues operands) {
    const BodyParts parts(node);
    const BatchedValues arguments = argumentsOfScan(node, operands);
    Node changed = node;
    BatchedValues forms;
    const Graph& body = *node.regions[0];
    changed.regions[0] = followed(body, arguments, [&](BatchFollower& inner, BatchedValues& results) {
      for (size_t i = 0; i < results.size(); ++i) {
        if (i < parts.states && arguments[i].place)
          results[i] = inner.inPlace(body.outputs()[i], results[i], *arguments[i].place);
        const bool isLost = i < parts.states && !arguments[i].place && (results[i].place || arguments[i].isStacked);
        if (isLost || results[i].isStacked) fail("a state or an output has no batch axis");
      }
      forms = results;
    });
    BatchedValues results = copied(changed, operands);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i].place = forms[i].place;
      if (i >= parts.states && results[i].place) ++results[i].place->axis;
    }
    return results;
  }

  BatchedValues byBatchingRule(const Node& node, const BatchedValues& operands) const {
    const MappedValues stacked = mapped(operands, [&](const BatchedValue& x) { return sizes_.stacked(x); });
    const SDVariable size = sizesOf(std::ranges::find_if(stacked, &MappedValue::isBatched)->value, 0, 1);
    BatchedValues results;
    try {
      for (const auto& [value, isBatched] : batchNode(old_, node, stacked, size)) {
        const std::optional<int64_t> axis = unitAxisFor(node, node.outputs[results.size()]);
        results.push_back(isBatched && axis ? BatchSizes::unstacked(value, *axis) : BatchedValue{value, {}, isBatched});
      }
    } catch (const Ragged&) {
      fail("{}: the sizes of its results may differ from one example to the next", old_.describe(node));
    }
    return results;
  }

  /// An axis of size 1 in which a result can have its examples, as an operand has them.
  std::optional<int64_t> unitAxisFor(const Node& node, ValueId result) const {
    const Shape to = oldShape(result).value_or(Shape{});
    for (const ValueId input : node.inputs) {
      const std::optional<BatchAxis>& place = values[input].place;
      if (place && oldShape(input).value().size() == to.size() && to[place->axis] == 1) return place->axis;
    }
    const bool isReshape = isReshaping(node) && node.op->name != "squeeze";
    return isReshape && !to.empty() && to[0] == 1 ? std::optional<int64_t>(0) : std::nullopt;
  }

  const Graph& old_;
  Graph& graph_;
  const BatchSizes& sizes_;
  Repetitions repetitions_;
  ExampleCounts counts_;
};

}  // namespace

Model freeBatch(const Model& model, const std::map<size_t, int64_t>& axes, int64_t old, const Dim& next) {
  ModelCopy copy(model);
  Graph& graph = *copy.graph;
  const BatchSizes sizes{old, next};
  BatchFollower follower(copy.old, graph, sizes);
  // The inputs go first, so that any node can read the batch size off them.
  for (size_t i = 0; const ValueId input : copy.old.inputs()) {
    Type type = copy.old.type(input);
    const auto axis = axes.find(i++);
    if (axis != axes.end()) type.shape.value()[axis->second] = next;
    copy.copier.bindPlaceholder(input, type);
    follower.values[input].value = graph.handle(copy.copyOf(input));
    if (axis != axes.end()) follower.values[input].place = BatchAxis{axis->second};
  }
  for (const Node& node : copy.old.nodes()) {
    if (!node.is(kPlaceholder)) follower.follow(node);
    for (const ValueId result : node.outputs) copy.copier.bind(result, graph.idOf(follower.values[result].value));
  }
  Model freed = copy.finish();
  // The old shapes' ops are no longer read, and would pass for outputs.
  const ValueIds outputs = defaultOutputs(copy.old);
  graph.setOutputs(copy.copier(outputs));
  for (const ValueId output : outputs) {
    if (!copy.old.names().isChosen(output)) graph.names().choose(copy.copyOf(output), copy.old.name(output));
  }
  return freed;
}

}  // namespace dodiff
