#include "passes/input_shapes/batch_axis.h"

#include <algorithm>
#include <set>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "ops/image/resize.h"
#include "ops/support/known_ops.h"
#include "ops/support/sizes.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"

namespace dodiff {
namespace {

using OpNames = std::set<std::string_view>;

/// Their operands are aligned at their last axes, as those of elementwise ops are.
const OpNames kPassing = {"broadcast", "class_numbers", "fixed", "label_mask", "require", "stop_gradient"};
/// They work along the axis in their attribute `axis`, and keep the rank.
const OpNames kAlongAxis = {"concat",  "gather_elements",  "log_softmax", "require_size",
                            "softmax", "scatter_elements", "split",       "top_indices"};
/// They have a parameter for each position along that axis.
const OpNames kPerChannel = {"batch_norm", "dequantize", "quantize", "training_batch_norm"};
/// They work along the axes in operand 1.
const OpNames kAlongAxes = {"cumprod", "cumsum", "standardize"};
const OpNames kOnImages = {"avg_pool", "conv", "deconv", "im2col", "integer_conv", "max_pool"};
/// They work along the last axis, which their result lacks.
const OpNames kLosses = {"cross_entropy", "negative_log_likelihood", "sparse_cross_entropy"};

bool isMultiple(const Dim& size, const Dim& of) { return of != 0 && size / of * of == size; }

Dim countBefore(const Shape& shape, int64_t axis) { return elementCount(std::span(shape).first(axis)); }

class LaneFinder {
 public:
  LaneFinder(const Graph& graph, const Node& node, int64_t axis)
      : c_(graph, node), node_(node), axis_(axis), rank_(std::ssize(graph.type(node.outputs[0]).shape.value())) {}

  std::optional<Lanes> find() const {
    const std::string& op = node_.op->name;
    if (node_.op->traits.elementwise || kPassing.contains(op)) return alignedAtEnd(op != "require");
    if (node_.op->traits.reduction || op == "squeeze") return throughDropped(listedAxes(1));
    if (op == "argmax" || op == "argmin") return throughDropped(Sizes{c_.attr<int64_t>("axis")});
    if (op == "expand_dims") return throughInserted();
    if (node_.is(kMmul) || op == "integer_mmul") return throughMatmul();
    if (op == "block_mmul") return inFirst(axis_ < rank_ - 1);
    if (node_.is(kPermute)) return inFirstAt(normalized(c_.attr<Sizes>("axes")[axis_]));
    if (node_.is(kGather)) return throughGather();
    if (node_.is(kSlice)) return inFirst(isKeptWholeBySlice());
    if (node_.is(kPad)) return inFirst(isNotPadded());
    if (node_.is(kResize)) return inFirst(c_.inputCount() == 2 && isNotResized());
    return byKindOfOp(op);
  }

 private:
  static constexpr int64_t kAbsent = -1;

  std::optional<Lanes> byKindOfOp(const std::string& op) const {
    if (kAlongAxis.contains(op)) return axis_ == attributeAxis() ? std::nullopt : std::optional(alignedAtEnd(false));
    if (kPerChannel.contains(op)) return inFirst(rank_ > 0 && hasNoParameterAlong());
    if (op == "dynamic_quantize") return inFirst(true);
    if (kAlongAxes.contains(op)) return inFirst(placeIn(listedAxes(1)) == kAbsent);
    if (kOnImages.contains(op)) return inFirst(axis_ == 0 && (op != "deconv" || c_.inputCount() == 2));
    if (kLosses.contains(op)) return Lanes{{axis_, axis_}};
    return std::nullopt;
  }

  int64_t normalized(int64_t axis) const { return static_cast<int64_t>(normalizeAxis(axis, c_.rank())); }
  int64_t attributeAxis() const { return normalized(c_.attr<int64_t>("axis")); }

  /// Left out, the list has all axes. Nothing if it is not known.
  std::optional<Sizes> listedAxes(size_t input) const {
    return input < c_.inputCount() ? c_.ints(input) : axisRange(0, static_cast<int64_t>(c_.rank()));
  }

  /// Where the list has our axis, or `kAbsent`. Nothing if the list is not known.
  std::optional<int64_t> placeIn(const std::optional<Sizes>& axes) const {
    if (!axes) return std::nullopt;
    const auto found = std::ranges::find(*axes, axis_, [&](int64_t axis) { return normalized(axis); });
    return found == axes->end() ? kAbsent : found - axes->begin();
  }

  /// Whether the list of axes lacks ours, or `isNeutral` holds for its place in it.
  bool isSpared(const std::optional<Sizes>& axes, const std::function<bool(size_t)>& isNeutral) const {
    const std::optional<int64_t> place = placeIn(axes);
    return place && (*place == kAbsent || isNeutral(static_cast<size_t>(*place)));
  }

  Lanes inFirstAt(int64_t axis, size_t input = 0) const {
    Lanes lanes{std::vector<std::optional<int64_t>>(c_.inputCount())};
    lanes.axes[input] = axis;
    return lanes;
  }
  std::optional<Lanes> inFirst(bool isKept) const { return isKept ? std::optional(inFirstAt(axis_)) : std::nullopt; }

  Lanes alignedAtEnd(bool broadcasts) const {
    Lanes lanes{std::vector<std::optional<int64_t>>(c_.inputCount()), broadcasts};
    for (size_t i = 0; i < c_.inputCount(); ++i) {
      const int64_t aligned = axis_ + static_cast<int64_t>(c_.rank(i)) - rank_;
      if (c_.role(i) != Role::shape && aligned >= 0) lanes.axes[i] = aligned;
    }
    return lanes;
  }

  std::optional<Lanes> throughDropped(const std::optional<Sizes>& axes) const {
    if (!axes || (node_.op->name == "squeeze" && c_.inputCount() == 1)) return std::nullopt;
    if (std::cmp_equal(rank_, c_.rank())) return inFirst(placeIn(axes) == kAbsent);
    const std::vector<bool> isDropped = axisMask(*axes, c_.rank());
    int64_t from = 0;
    for (int64_t kept = 0; isDropped[from] || kept < axis_; ++from) kept += isDropped[from] ? 0 : 1;
    return inFirstAt(from);
  }

  std::optional<Lanes> throughInserted() const {
    const std::optional<Sizes> axes = c_.ints(1);
    if (!axes) return std::nullopt;
    const std::vector<bool> isInserted = axisMask(*axes, rank_);
    if (isInserted[axis_]) return std::nullopt;
    return inFirstAt(std::count(isInserted.begin(), isInserted.begin() + axis_, false));
  }

  std::optional<Lanes> throughMatmul() const {
    if (c_.rank(0) < 2 || c_.rank(1) < 2) return std::nullopt;
    Lanes lanes = alignedAtEnd(true);
    if (axis_ >= rank_ - 2) lanes.axes[axis_ == rank_ - 2 ? 1 : 0].reset();
    return lanes;
  }

  /// The axes of the indices take the place of the indexed one.
  Lanes throughGather() const {
    const int64_t indexed = attributeAxis();
    const auto count = static_cast<int64_t>(c_.rank(1));
    if (axis_ >= indexed && axis_ < indexed + count) return inFirstAt(axis_ - indexed, 1);
    return inFirstAt(axis_ < indexed ? axis_ : axis_ - count + 1);
  }

  bool isKeptWholeBySlice() const {
    return isSpared(c_.inputCount() > 4 ? c_.ints(4) : axisRange(0, std::ssize(c_.dims(1))), [&](size_t i) {
      const Dim end = c_.dims(2).at(i);
      return c_.dims(1).at(i) == 0 && c_.dims(3).at(i) == 1 && end.isNumber() && end.number() >= INT32_MAX;
    });
  }

  bool isNotPadded() const {
    return isSpared(listedAxes(kPadAxes),
                    [&](size_t i) { return c_.dims(kPadBefore).at(i) == 0 && c_.dims(kPadAfter).at(i) == 0; });
  }

  bool isNotResized() const {
    const auto& axes = c_.attr<Sizes>("axes");
    const Dim count = elementCount(c_.shape(1));
    if (!count.isNumber()) return false;
    return isSpared(axes.empty() ? axisRange(rank_ - count.number(), rank_) : axes, [&](size_t i) {
      if (!isFloat(c_.dtype(1))) return axes.empty() && count == rank_ && c_.dims(1).at(i) == c_.shape()[axis_];
      return c_.constant(1) != nullptr && toVector<double>(*c_.constant(1)).at(i) == 1;
    });
  }

  bool hasNoParameterAlong() const {
    const bool isOneNumber = elementCount(c_.shape(1)) == 1;
    return isOneNumber || (c_.rank(1) == 1 && axis_ != attributeAxis());
  }

  InferContext c_;
  const Node& node_;
  int64_t axis_;
  int64_t rank_;
};

bool rowsAreEqual(const Tensor& tensor, const BatchAxis& place, int64_t examples) {
  const Dim before = countBefore(toShape(tensor.shape()), place.axis) * place.outer;
  if (!before.isNumber() || tensor.size() == 0) return tensor.size() == 0;
  const size_t bytes = tensor.bytes().size() / static_cast<size_t>(before.number() * examples);
  const auto row = [&](int64_t index) { return tensor.bytes().subspan(static_cast<size_t>(index) * bytes, bytes); };
  for (int64_t index = 0; index < before.number() * examples; ++index) {
    if (!std::ranges::equal(row(index), row(index - (index % examples)))) return false;
  }
  return true;
}

/// Inference keeps the contents only of small values.
std::optional<Tensor> computedFromConstants(const Graph& graph, ValueId value) {
  Graph part;
  GraphCopier copier(graph, part);
  for (const ValueId known : reachedInputs(
           graph, {&value, 1}, [&](ValueId id) { return graph.value(id).constant || graph.producer(id).isLeaf(); })) {
    if (!graph.value(known).constant) return std::nullopt;
    copier.bind(known, part.addConstant(graph.value(known).constant.value()));
  }
  part.setOutputs(copier.copyUpTo({&value, 1}));
  return evaluate(part, {})[0];
}

}  // namespace

std::optional<Lanes> lanesOf(const Graph& graph, const Node& node, int64_t axis) {
  try {
    return LaneFinder(graph, node, axis).find();
  } catch (const InferContext::RankUnknown&) {
    return std::nullopt;
  }
}

bool isReshaping(const Node& node) {
  return node.is(kReshape) || node.op->name == "expand_dims" || node.op->name == "squeeze";
}

std::optional<BatchAxis> reshapedBatchAxis(const Shape& from, const BatchAxis& place, const Shape& to,
                                           int64_t examples) {
  const Dim before = countBefore(from, place.axis) * place.outer;
  std::vector<BatchAxis> own;
  std::vector<BatchAxis> merged;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const Dim prefix = countBefore(to, axis);
    if (!isMultiple(before, prefix) || !isMultiple(to[axis], before / prefix * examples)) continue;
    (to[axis] == examples ? own : merged).push_back({axis, before / prefix});
  }
  if (!own.empty()) {
    // Among several axes of size 1, it keeps its turn.
    size_t turn = 0;
    for (int64_t axis = place.axis - 1; axis >= 0 && place.outer == 1 && from[axis] == 1; --axis) ++turn;
    return own[std::min(turn, own.size() - 1)];
  }
  // Features are last, and have the examples before them.
  if (merged.size() > 1 && merged.back().axis + 1 == std::ssize(to)) merged.pop_back();
  return merged.empty() ? std::nullopt : std::optional(merged.back());
}

std::optional<Tensor> indicesWithinExample(const Graph& graph, const Node& node, const BatchAxis& place,
                                           int64_t examples) {
  const InferContext c(graph, node);
  const bool hasCoordinates = node.op->name == "gather_nd" && c.attr<int64_t>("batchDims") == 0;
  const bool isGather = hasCoordinates || (node.is(kGather) && normalizeAxis(c.attr<int64_t>("axis"), c.rank()) == 0);
  if (!isGather || place != BatchAxis{} || !c.shape()[0].isNumber()) return std::nullopt;
  const std::optional<Tensor> known = computedFromConstants(graph, node.inputs[1]);
  if (!known || known->size() == 0 || known->rank() < (hasCoordinates ? 2 : 1) || known->shape()[0] != examples)
    return std::nullopt;

  const Sizes indices = toVector<int64_t>(*known);
  const int64_t rowsOfExample = c.shape()[0].number() / examples;
  const int64_t length = known->size() / examples;
  for (int64_t i = 0; i < known->size(); ++i) {
    const int64_t first = indices[i % length];
    const bool picksRow = !hasCoordinates || i % known->shape().back() == 0;
    if (picksRow && (first < 0 || first >= rowsOfExample)) return std::nullopt;
    if (indices[i] != first + (picksRow ? i / length * rowsOfExample : 0)) return std::nullopt;
  }
  return toTensor(partOf(indices, 0, length)).reshape(joined(Sizes{1}, partOf(known->shape(), 1)));
}

bool Repetitions::repeats(ValueId value, const BatchAxis& place) {
  if (examples_ == 1) return true;
  const std::tuple key(value, place.axis, place.outer.toString());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  return known_[key] = follows(value, place);
}

bool Repetitions::follows(ValueId value, const BatchAxis& place) {
  const Value& facts = graph_.value(value);
  if (facts.constant) return rowsAreEqual(*facts.constant, place, examples_);
  if (facts.variable) return rowsAreEqual(facts.variable->value(), place, examples_);
  const Node& node = graph_.producer(value);
  if (node.isLeaf()) return false;
  if (node.is(kReshape) && graph_.type(node.inputs[0]).shape) {
    const Shape& from = graph_.type(node.inputs[0]).shape.value();
    const std::optional<BatchAxis> earlier = reshapedBatchAxis(facts.type.shape.value(), place, from, examples_);
    return earlier && repeats(node.inputs[0], *earlier);
  }
  const std::optional<Lanes> lanes = lanesOf(graph_, node, place.axis);
  for (size_t i = 0; lanes && i < node.inputs.size(); ++i) {
    const std::optional<int64_t> axis = lanes->axes[i];
    const bool isShared = !axis || graph_.type(node.inputs[i]).shape.value()[*axis] == 1;
    if (!isShared && !repeats(node.inputs[i], {*axis, place.outer})) return false;
  }
  return lanes.has_value();
}

}  // namespace dodiff
