#include "passes/fusion/unroll_short_axes.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <dodiff/arithmetic.h>
#include <dodiff/reduce.h>
#include <dodiff/shape.h>
#include <dodiff/slicing.h>

#include "graph/build.h"
#include "graph/support/lists.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/fuse_loops.h"
#include "passes/fusion/loop_domain.h"
#include "passes/fusion/nest_loops.h"
#include "passes/fusion/outline.h"
#include "passes/fusion/union_find.h"
#include "passes/rewrite/rewrite.h"

namespace dodiff {
namespace {

constexpr int64_t kLongestUnrolledAxis = 16;
/// With fewer rows, a loop's time goes into its start, which takes longer for more operands.
constexpr int64_t kLeastUnrolledRows = 32;
/// The most components in a group. It bounds the growth of the graph.
constexpr int64_t kMostComponents = 4 * kMaxLoopNodes;

/// A loop joins the short rows of a plane into long ones only if there are many.
constexpr int64_t kLeastJoinedRows = 64;

// Costs, in instructions: of starting a row, of reducing it, of starting a plane of rows, and of an element's copy.
constexpr double kRowCost = 4;
constexpr double kHorizontalReductionCost = 6;
constexpr double kPlaneCost = 60;
constexpr double kCopyCost = 2;
/// The instructions of an average node, and the lanes of an average vector.
constexpr double kNodeCost = 2;
constexpr double kLanes = 8;

Shape withoutLastAxis(const Shape& shape) { return {shape.begin(), shape.end() - 1}; }
int64_t typicalCount(const Shape& shape) { return elementCount(typicalSizes(shape)); }

/// What an operand costs in each short row if it stays in place along the `fixed` axes, as it does where it is
/// broadcast or is a reduction's result. `ofOwnRow` is added if it has one element for each row.
double overheadOfOperand(const Sizes& domain, const std::vector<bool>& fixed, double ofOwnRow) {
  // A plane is the rows over which the operand either moves steadily or stays.
  int64_t rows = 1;
  bool staysInPlane = false;
  for (size_t axis = domain.size() - 1; axis-- > 0;) {
    if (domain[axis] == 1) continue;
    if (rows > 1 && fixed[axis] != staysInPlane) break;
    staysInPlane = fixed[axis];
    rows *= domain[axis];
  }
  const bool isOnePlane = rows * domain.back() == elementCount(domain);
  const double ofPlane = isOnePlane ? 0 : kPlaneCost / static_cast<double>(rows);
  if (fixed.back() && !staysInPlane) return kRowCost + ofOwnRow + ofPlane;
  // To this operand, the whole plane is one row.
  if (fixed.back()) return isOnePlane ? 0 : (kRowCost + ofOwnRow) / static_cast<double>(rows);
  return staysInPlane && rows < kLeastJoinedRows ? kRowCost + ofPlane : 0;
}

/// For each node, whether a plan may well lay its result out with another axis innermost than the last, as it does with
/// the channels of an image. Loops follow that order.
std::vector<bool> mayReorderAxes(const Graph& graph) {
  std::vector<bool> reorders;
  for (const Node& node : graph.nodes()) {
    const Traits& traits = node.op->traits;
    const auto passesOn = [&](ValueId input) {
      const bool isBroadcast = traits.elementwise && graph.type(input).shape != graph.type(node.outputs[0]).shape;
      return reorders[graph.value(input).producer] && !isBroadcast;
    };
    const auto mayBeImage = [&](ValueId value) { return graph.type(value).shape->size() > 2; };
    if (node.is(kPermute)) {
      reorders.push_back(true);
    } else if (traits.elementwise || traits.reduction || node.op->view || node.is(kConcat)) {
      reorders.push_back(std::ranges::any_of(node.inputs, passesOn));
    } else {
      reorders.push_back(!node.isLeaf() && !node.is(kMmul) && std::ranges::any_of(node.outputs, mayBeImage));
    }
  }
  return reorders;
}

/// Groups the connected nodes whose domains differ at most in a short last axis, and weighs each group as a whole. That
/// axis may have size 1, as after a reduction that keeps its axes.
class UnrollPlanner {
 public:
  UnrollPlanner(const Graph& graph, const NodeTest& canFuse)
      : graph_(graph), uses_(useCounts(graph)), sets_(graph.nodes().size()) {
    const std::vector<bool> reorders = mayReorderAxes(graph);
    for (NodeId id = 0; id < graph.nodes().size(); ++id) {
      isCandidate_.push_back(!reorders[id] && hasShortAxis(graph.node(id), canFuse));
      for (const ValueId input : graph.node(id).inputs) {
        if (!passesComponents(input, id)) continue;
        sets_.unite(graph.value(input).producer, id);
        --uses_[input];
      }
    }
  }

  /// The results of the nodes to unroll. They are all of the highest rank that has any, since their components may then
  /// join the groups of lower ranks.
  std::set<ValueId> run() {
    std::map<NodeId, Group> groups;
    for (NodeId id = 0; id < isCandidate_.size(); ++id) {
      if (isCandidate_[id]) groups[sets_.find(id)].push_back(id);
    }
    std::map<size_t, std::set<ValueId>> byRank;
    for (const auto& [representative, group] : groups) {
      if (!gains(group)) continue;
      for (const NodeId id : group) byRank[rowsOf(id).size()].insert(graph_.node(id).outputs[0]);
    }
    return byRank.empty() ? std::set<ValueId>{} : byRank.rbegin()->second;
  }

 private:
  bool hasShortAxis(const Node& node, const NodeTest& canFuse) const {
    if (!node.op->traits.elementwise && !node.op->traits.reduction) return false;
    const Shape& domain = domainOf(graph_, node);
    return domain.size() > 1 && domain.back().isNumber() && domain.back() != 0 &&
           domain.back().number() <= kLongestUnrolledAxis &&
           typicalCount(withoutLastAxis(domain)) >= kLeastUnrolledRows && canFuse(graph_, node);
  }

  Shape rowsOf(NodeId id) const { return withoutLastAxis(domainOf(graph_, graph_.node(id))); }
  int64_t lengthOf(NodeId id) const { return domainOf(graph_, graph_.node(id)).back().number(); }

  /// Whether the reader could take the value's components as its producer computes them.
  bool passesComponents(ValueId value, NodeId reader) const {
    const NodeId producer = graph_.value(value).producer;
    if (!isCandidate_[producer] || !isCandidate_[reader] || rowsOf(producer) != rowsOf(reader)) return false;
    const Shape& shape = graph_.type(value).shape.value();
    return !shape.empty() && withoutLastAxis(shape) == rowsOf(reader);
  }

  /// What the node's loop spends on each row apart from the node itself. It is 0 if the loop can join rows.
  double overheadOfRow(const Node& node) const {
    const Sizes domain = typicalSizes(domainOf(graph_, node));
    if (domain.back() == 1) return 0;
    if (node.op->traits.reduction)
      return overheadOfOperand(domain, reducedAxes(graph_, node), kHorizontalReductionCost);
    double most = 0;
    for (const ValueId input : node.inputs) {
      Shape shape = graph_.type(input).shape.value();
      shape.insert(shape.begin(), domain.size() - shape.size(), 1);
      const std::vector<bool> broadcast = mapped(shape, [](const Dim& size) { return size == 1; });
      most = std::max(most, overheadOfOperand(domain, broadcast, 0));
    }
    return most;
  }

  /// The elements that are copied to take the value apart, or to put it together.
  double copiedElements(ValueId value) const {
    const Shape& shape = graph_.type(value).shape.value();
    return shape.empty() || shape.back() == 1 ? 0 : static_cast<double>(typicalCount(shape));
  }

  double copiedElements(const Group& group) const {
    double count = 0;
    std::set<ValueId> sliced;
    for (const NodeId id : group) {
      const Node& node = graph_.node(id);
      if (uses_[node.outputs[0]] > 0 && !reducedAxes(graph_, node).back()) count += copiedElements(node.outputs[0]);
      for (const ValueId input : node.inputs) {
        if (!passesComponents(input, id) && !stacksColumns(graph_, graph_.producer(input)) &&
            sliced.insert(input).second)
          count += copiedElements(input);
      }
    }
    return count;
  }

  bool gains(const Group& group) const {
    int64_t components = 0;
    double overhead = 0;
    double emptyLanes = 0;
    for (const NodeId id : group) {
      components += lengthOf(id);
      overhead += overheadOfRow(graph_.node(id));
      if (lengthOf(id) > 1) emptyLanes += std::max(0.0, kLanes - static_cast<double>(lengthOf(id)));
    }
    if (overhead == 0 || components > kMostComponents) return false;
    const double savedInRow = overhead + (kNodeCost * emptyLanes / kLanes);
    return kCopyCost * copiedElements(group) < savedInRow * static_cast<double>(typicalCount(rowsOf(group[0])));
  }

  const Graph& graph_;
  /// For each value, the uses that need it whole.
  std::vector<size_t> uses_;
  std::vector<bool> isCandidate_;
  UnionFind sets_;
};

/// Replaces each node by the concatenation of its components. Unrolled readers look through that, so it mostly dies.
class Unroller {
 public:
  explicit Unroller(Graph& graph) : graph_(graph) {}

  SDVariable unroll(const Site& site) {
    const int64_t length = domainOf(graph_, site.node()).back().number();
    const Shape& shape = site.result().type.shape.value();
    Variables components;
    if (site.op().traits.elementwise) {
      for (int64_t index = 0; index < length; ++index) {
        Variables operands = site.args();
        for (SDVariable& operand : operands) operand = componentOf(operand, index);
        components.push_back(site.rebuild(operands)[0]);
      }
      return stacked(components, shape);
    }

    for (int64_t index = 0; index < length; ++index) components.push_back(componentOf(site.arg(), index));
    const bool reducesLastAxis = reducedAxes(graph_, site.node()).back();
    if (reducesLastAxis) components = {combined(site, components)};
    for (SDVariable& component : components) component = reducedOverRows(site, component);
    return reducesLastAxis ? reshaped(components[0], shape) : stacked(components, shape);
  }

 private:
  /// Looks through earlier reshapes, which would stand between two loops.
  SDVariable reshaped(const SDVariable& x, const Shape& shape) {
    const SDVariable source = graph_.handle(beforeReshapes(graph_, graph_.idOf(x)));
    if (source.getShape() == shape) return source;
    return x.getShape() == shape ? x : reshape(source, shape);
  }

  SDVariable stacked(Variables components, Shape shape) {
    shape.back() = 1;
    for (SDVariable& component : components) component = reshaped(component, shape);
    return components.size() == 1 ? components[0] : concat(components, -1);
  }

  /// An operand that is broadcast along the last axis has one component for all indices.
  SDVariable componentOf(const SDVariable& x, int64_t index) {
    const Shape shape = x.getShape();
    if (shape.empty()) return x;
    if (shape.back() == 1) index = 0;
    const ValueId value = graph_.idOf(x);
    const auto [known, isNew] = components_.try_emplace({value, index});
    if (isNew) {
      const SDVariable part = shape.back() == 1 ? x
                              : stacksColumns(graph_, graph_.producer(value))
                                  ? graph_.handle(graph_.producer(value).inputs[index])
                                  : stridedSlice(x, {index}, {index + 1}, {1}, {x.rank() - 1});
      known->second = reshaped(part, withoutLastAxis(shape));
    }
    return known->second;
  }

  static SDVariable combined(const Site& reduction, const Variables& components) {
    const OpDef& op = reduction.is(kSum) ? kAdd : reduction.is(kMax) ? kMaximum : kMinimum;
    SDVariable total = components[0];
    for (const SDVariable& component : components | std::views::drop(1)) total = applyOp(op, {total, component});
    return total;
  }

  SDVariable reducedOverRows(const Site& reduction, const SDVariable& component) const {
    const std::vector<bool> reduced = reducedAxes(graph_, reduction.node());
    Sizes axes;
    for (int64_t axis = 0; axis < component.rank(); ++axis) {
      if (reduced[axis]) axes.push_back(axis);
    }
    if (axes.empty()) return component;
    return reduction.is(kSum) ? sum(component, axes) : reduction.is(kMax) ? max(component, axes) : min(component, axes);
  }

  Graph& graph_;
  std::map<std::pair<ValueId, int64_t>, SDVariable> components_;
};

}  // namespace

void unrollShortAxes(Graph& graph, const NodeTest& canFuse) {
  // The components may end in another short axis, as those of 3 x 3 matrices do.
  for (std::set<ValueId> chosen; !(chosen = UnrollPlanner(graph, canFuse).run()).empty();) {
    Unroller unroller(graph);
    const Rule unroll = [&](const Site& site) {
      return chosen.contains(site.node().outputs[0]) ? Variables{unroller.unroll(site)} : Variables{};
    };
    rewrite(graph, {&unroll, 1});
  }
}

}  // namespace dodiff
