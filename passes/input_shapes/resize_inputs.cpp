#include "passes/input_shapes/resize_inputs.h"

#include <algorithm>
#include <set>

#include "graph/build.h"
#include "graph/infer.h"
#include "graph/model/model_copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/limits.h"
#include "graph/walk.h"
#include "ops/image/resize.h"
#include "ops/nn/pooling.h"
#include "ops/support/known_ops.h"
#include "ops/support/sizes.h"
#include "ops/tensor/gather.h"

namespace dodiff {
namespace {

Dim productOf(const Shape& shape, size_t begin, size_t end) {
  return elementCount(std::span(shape).subspan(begin, end - begin));
}

/// Axes of a reshape's operand, and those of its result that have the same elements.
struct AxisGroup {
  size_t fromBegin;
  size_t fromEnd;
  size_t toBegin;
  size_t toEnd;
};

/// As many as there can be.
std::vector<AxisGroup> groupsOf(const Shape& from, const Shape& to) {
  std::vector<AxisGroup> groups;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    AxisGroup group{i, std::min(i + 1, from.size()), j, std::min(j + 1, to.size())};
    while (group.fromEnd < from.size() || group.toEnd < to.size()) {
      const Dim given = productOf(from, i, group.fromEnd);
      const Dim taken = productOf(to, j, group.toEnd);
      if (given == taken) break;
      const bool needsMore = given.isNumber() && taken.isNumber() ? given.number() < taken.number()
                                                                  : given != 0 && taken / given * given == taken;
      ++((needsMore && group.fromEnd < from.size()) || group.toEnd == to.size() ? group.fromEnd : group.toEnd);
    }
    groups.push_back(group);
    i = group.fromEnd;
    j = group.toEnd;
  }
  return groups;
}

class Resizer {
 public:
  explicit Resizer(const Model& model) : copy_(model), old_(copy_.old), graph_(*copy_.graph) {}

  Model run(const InputShapes& shapes) {
    for (const Node& node : old_.nodes()) {
      checkCancelled();
      const ValueId result = node.outputs[0];
      if (node.is(kPlaceholder)) {
        copy_.copier.bindPlaceholder(result, {old_.type(result).dtype, shapes.at(graph_.inputs().size())});
      } else {
        ValueIds operands = copy_.copier(node.inputs);
        if (!node.isLeaf()) withContext([&] { return old_.describe(node); }, [&] { adapt(node, operands); });
        copy_.copier.bind(node.outputs, graph_.addCopy(old_, node, operands).outputs);
      }
      remember(node);
    }
    Model next = copy_.finish();
    // The constants that were replaced may leave ops that nothing reads.
    if (hasReplaced_) graph_.setOutputs(copy_.copier(defaultOutputs(old_)));
    return next;
  }

 private:
  Shape oldShape(ValueId value) const { return old_.type(value).shape.value_or(Shape{}); }
  Shape newShape(ValueId value) const { return graph_.type(copy_.copyOf(value)).shape.value_or(Shape{}); }

  /// The axes that had a fixed size and have another one now, with the old size.
  std::map<size_t, int64_t> changedAxes(ValueId value) const {
    const Shape before = oldShape(value);
    const Shape after = newShape(value);
    std::map<size_t, int64_t> axes;
    for (size_t axis = 0; axis < before.size() && before.size() == after.size(); ++axis) {
      if (before[axis].isNumber() && before[axis] != after[axis]) axes[axis] = before[axis].number();
    }
    return axes;
  }

  /// Whether the value is known, and has not followed the new sizes.
  bool isBuiltIn(ValueId value) const {
    const Value& facts = old_.value(value);
    return (facts.constant || !facts.elements.empty()) && knowsTheSame(facts, graph_.value(copy_.copyOf(value)));
  }

  /// The numbers of such a value.
  std::vector<double> builtInNumbers(const Node& node, size_t input) const {
    const std::optional<Tensor>& constant = old_.value(node.inputs[input]).constant;
    return constant && isBuiltIn(node.inputs[input]) ? toVector<double>(*constant) : std::vector<double>();
  }

  void remember(const Node& node) {
    for (const ValueId result : node.outputs) {
      const std::map<size_t, int64_t> axes = changedAxes(result);
      if (!axes.empty()) newShapes_[toString(oldShape(result))] = newShape(result);
      for (const auto& [axis, size] : axes) oldSizes_.insert(size);
    }
    if (node.is(kAvgPool) || node.is(kMaxPool)) {
      for (const auto& [axis, size] : changedAxes(node.outputs[0])) {
        if (size == 1 && axis > 1) fail("{}: its window is built for the old size", old_.describe(node));
      }
    }
  }

  void adapt(const Node& node, ValueIds& operands) {
    if (node.is(kDiv) || node.is(kMul)) checkIsNoMean(node);
    if (changedAxes(node.inputs[0]).empty()) return;
    checkPositions(node);
    if (node.is(kResize)) checkResize(node);
    const bool takesShape = node.is(kReshape) || node.is(kBroadcast);
    if (!takesShape || !isBuiltIn(node.inputs[1]) || !old_.type(node.outputs[0]).shape) return;
    const ScopedValue origin(graph_.origin, old_.originOf(node));
    const Shape target = node.is(kReshape) ? followedReshape(node) : followedBroadcast(node);
    operands[1] = graph_.idOf(toVariable(target, graph_.handle(operands[0])));
    hasReplaced_ = true;
  }

  Shape followedBroadcast(const Node& node) const {
    Shape target = InferContext(old_, node).dims(1);
    const size_t rank = oldShape(node.inputs[0]).size();
    for (const auto& [axis, size] : changedAxes(node.inputs[0])) {
      if (axis + target.size() >= rank && target[axis + target.size() - rank] == size)
        target[axis + target.size() - rank] = 1;
    }
    return target;
  }

  Shape followedReshape(const Node& node) const {
    const Shape from = oldShape(node.inputs[0]);
    const Shape given = newShape(node.inputs[0]);
    const Shape asked = InferContext(old_, node).dims(1);
    const Shape to = oldShape(node.outputs[0]);
    Shape target = to;
    for (const auto& [fromBegin, fromEnd, toBegin, toEnd] : groupsOf(from, to)) {
      const Dim count = productOf(given, fromBegin, fromEnd);
      if (count == productOf(from, fromBegin, fromEnd)) continue;
      // The axis that takes the change is the only one, the only one above 1, or the one that was left open.
      std::vector<size_t> takers;
      for (size_t axis = toBegin; axis < toEnd; ++axis) {
        if (asked[axis] == 0 && axis < given.size()) target[axis] = given[axis];
        if (toEnd - toBegin == 1 || (to[axis] != 1 && asked[axis] != 0)) takers.push_back(axis);
      }
      const auto isOpen = [&](size_t axis) { return asked[axis] == -1; };
      if (takers.size() > 1) std::erase_if(takers, std::not_fn(isOpen));
      if (takers.size() != 1) return earlierShape(to, given);
      target[takers[0]] = 1;
      target[takers[0]] = count / productOf(target, toBegin, toEnd);
    }
    return target;
  }

  /// A reshape that splits an axis mostly restores the shape of an earlier value.
  Shape earlierShape(const Shape& old, const Shape& given) const {
    const auto found = newShapes_.find(toString(old));
    if (found == newShapes_.end() || elementCount(found->second) != elementCount(given))
      fail("it has the old sizes {} built in, and nothing tells how to split {}", toString(old), toString(given));
    return found->second;
  }

  /// An exporter turns `x.size(1) - 1` or `x.size(1) // 2` into a number.
  void checkPositions(const Node& node) const {
    const InferContext c(old_, node);
    const std::map<size_t, int64_t> changed = changedAxes(node.inputs[0]);
    const auto check = [&](int64_t axis, double position) {
      const auto found = changed.find(normalizeAxis(axis, c.rank()));
      if (found == changed.end() || position < 1) return;
      if (const auto size = static_cast<double>(found->second); position <= size && 2 * position + 1 >= size)
        fail("its position {} is built for the old size {}", position, size);
    };
    if (node.is(kGather)) {
      for (const double index : builtInNumbers(node, 1)) check(c.attr<int64_t>("axis"), index);
    }
    if (!node.is(kSlice)) return;
    const Sizes axes = c.inputCount() > 4 ? c.ints(4).value_or(Sizes{}) : axisRange(0, std::ssize(c.dims(1)));
    for (const size_t input : {1, 2}) {
      const std::vector<double> bounds = builtInNumbers(node, input);
      for (size_t i = 0; i < std::min(axes.size(), bounds.size()); ++i) check(axes[i], bounds[i]);
    }
  }

  void checkResize(const Node& node) const {
    if (isFloat(old_.type(node.inputs[1]).dtype) || !isBuiltIn(node.inputs[1])) return;
    const Shape to = oldShape(node.outputs[0]);
    for (const auto& [axis, size] : changedAxes(node.inputs[0])) {
      if (!to.at(axis).isNumber() || size == 0) continue;
      if (const int64_t target = to[axis].number(); target % size == 0 || oldSizes_.contains(target))
        fail("its size {} is built for the old size {}", target, size);
    }
  }

  void checkIsNoMean(const Node& node) const {
    const Node& sum = old_.producer(node.inputs[0]);
    if (!sum.is(kSum) || !old_.type(node.inputs[1]).isConcrete() || elementCount(oldShape(node.inputs[1])) != 1) return;
    const Dim total = elementCount(oldShape(sum.outputs[0]));
    const Dim terms = total == 0 ? total : elementCount(oldShape(sum.inputs[0])) / total;
    const bool isSame = elementCount(newShape(sum.inputs[0])) == terms * elementCount(newShape(sum.outputs[0]));
    for (const double factor : terms.isNumber() && !isSame ? builtInNumbers(node, 1) : std::vector<double>()) {
      if (std::round(node.is(kDiv) ? factor : 1 / factor) == static_cast<double>(terms.number()))
        fail("it divides a sum by its old number of terms, {}", terms);
    }
  }

  ModelCopy copy_;
  const Graph& old_;
  Graph& graph_;
  /// By an old shape, what the latest value of that shape has now.
  std::map<std::string, Shape> newShapes_;
  std::set<int64_t> oldSizes_;
  bool hasReplaced_ = false;
};

}  // namespace

Model resizeInputs(const Model& model, const InputShapes& shapes) { return Resizer(model).run(shapes); }

}  // namespace dodiff
