// The gradient of a scan is a scan in the other direction. A copy of the first one records what that needs of each
// step; a plan merges the copy with the original.

#include <map>

#include <dodiff/control_flow.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/copy.h"
#include "graph/gradient_flow.h"
#include "graph/match.h"
#include "graph/walk.h"
#include "ops/control_flow/scan.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

/// How a value differs from step to step.
enum class Change : uint8_t { none, elements, sizes };

Change changeOf(const Graph& graph, const Node& node, const std::vector<Change>& changes) {
  const Traits& traits = node.op->traits;
  Change change = Change::none;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Change operand = changes[node.inputs[i]];
    const Role role = node.op->role(i);
    if (operand == Change::none || (operand == Change::elements && role == Role::sizesOnly)) continue;
    change =
        std::max(change, role == Role::shape || traits.dynamicShape || traits.controlFlow ? Change::sizes : operand);
  }
  const bool isSized = std::ranges::all_of(node.outputs, [&](ValueId id) { return graph.type(id).isConcrete(); });
  return isSized ? std::min(change, Change::elements) : change;
}

std::vector<Change> changesIn(const Graph& graph, const ValueIds& changingParameters) {
  std::vector<Change> changes(graph.valueCount());
  for (const ValueId id : changingParameters) changes[id] = Change::elements;
  for (const Node& node : graph.nodes()) {
    if (node.isLeaf()) continue;
    const Change change = changeOf(graph, node, changes);
    for (const ValueId output : node.outputs) changes[output] = change;
  }
  return changes;
}

/// Whether its last two sizes are known, and so small that a generated loop keeps such a matrix in a few registers.
bool isTinyMatrix(const Type& type) {
  constexpr int64_t kMostElements = 64;
  if (!type.shape || type.shape->size() < 2) return false;
  const Dim count = type.shape->back() * type.shape->end()[-2];
  return count.isNumber() && count.number() <= kMostElements;
}

/// Whether it is quicker to compute each step again from its states than to record what is in it. That takes cheap ops,
/// and states so large that the records would not stay in the cache.
bool isWorthRecomputing(const Graph& step, const Graph& body, size_t states, const std::vector<Change>& changes) {
  constexpr int64_t kLeastElements = 256;
  const auto isLarge = [&](ValueId state) {
    return !step.type(state).isConcrete() || elementCount(step.type(state).sizes()) >= kLeastElements;
  };
  const auto isCheap = [&](const Node& node) {
    if (node.isLeaf() || changes[node.outputs[0]] == Change::none) return true;
    if (node.is(kMmul))
      return std::ranges::any_of(node.inputs,
                                 [&](ValueId x) { return changes[x] == Change::none && isTinyMatrix(step.type(x)); });
    const Traits& traits = node.op->traits;
    return traits.elementwise || traits.movesData || traits.reduction;
  };
  return std::ranges::any_of(std::span(body.inputs()).first(states), isLarge) &&
         std::ranges::all_of(body.nodes(), isCheap);
}

/// One matrix with the rows of all steps.
SDVariable allRows(const SDVariable& matrices) {
  return reshape(matrices, concat({sizesOf(matrices, 0, 1) * sizesOf(matrices, 1, 2), sizesOf(matrices, 2)}, 0));
}

class ScanGradient {
 public:
  explicit ScanGradient(const GradContext& c)
      : c_(c),
        parts_(c.node()),
        body_(*c.region(0)),
        backward_(c, body_, stepArguments(parts_, argumentsOf(c)), parts_.states),
        step_(*backward_.graph) {
    findChanges();
    for (size_t i = parts_.firstCapture(); i < body_.inputs().size(); ++i) {
      if (backward_.gradients[i]) splitTotal(i);
    }
    findChanges();
    recomputes_ = isWorthRecomputing(step_, body_, parts_.states, changes_);
    for (size_t i = parts_.states; i < parts_.firstCapture(); ++i) stacks_[body_.inputs()[i]] = c.arg(i + 1);
    for (size_t i = 0; i < backward_.outputs.size(); ++i) {
      stacks_[backward_.outputGrads[i]] = c.grad(backward_.outputs[i]);
    }
  }

  Variables run() {
    Variables gradients(c_.inputCount());
    const Variables finals = runBackwards();
    for (size_t i = 0; i < backward_.states.size(); ++i) gradients[backward_.states[i] + 1] = finals[i];
    for (size_t i = 0; i < sums_.size(); ++i) gradients[sums_[i].parameter + 1] = finals[backward_.states.size() + i];
    for (size_t i = parts_.states; i < parts_.firstCapture(); ++i) {
      if (backward_.gradients[i]) gradients[i + 1] = stacks_.at(step_.idOf(backward_.gradients[i]));
    }
    const auto add = [&](size_t parameter, const SDVariable& total) {
      SDVariable& gradient = gradients[parameter + 1];
      gradient = gradient ? gradient + total : total;
    };
    for (const auto& [parameter, left, right] : products_)
      add(parameter, mmul(matrixTranspose(allRows(stacks_.at(left))), allRows(stacks_.at(right))));
    for (const auto& [parameter, rows] : rowSums_)
      add(parameter, sumTo(stacks_.at(rows), shape(c_.arg(parameter + 1))));
    return gradients;
  }

 private:
  /// A part of a captured value's gradient that is added up step by step.
  struct Sum {
    size_t parameter;
    ValueId term;
  };
  /// A part that is `transpose(left) * right` in each step, and so one large product after all of them.
  struct Product {
    size_t parameter;
    ValueId left;
    ValueId right;
  };

  /// A part that is the sum of a matrix's rows in each step, as for a bias. Summed after all steps, it leaves the rows
  /// of each step independent, so that threads can share the batch.
  struct RowSum {
    size_t parameter;
    ValueId rows;
  };

  void findChanges() {
    changes_ = changesIn(
        step_, joined(partOf(body_.inputs(), 0, parts_.firstCapture()), backward_.stateGrads, backward_.outputGrads));
  }

  bool isChangingMatrix(ValueId id) const {
    const std::optional<Shape>& shape = step_.type(id).shape;
    return shape && shape->size() == 2 && changes_[id] == Change::elements;
  }

  ValueId transposed(ValueId matrix) {
    ValueId original = 0;
    const auto transpose = m::allOf(m::op(kPermute, &original), m::attribute("axes", Sizes{1, 0}));
    return matches(step_, matrix, transpose) ? original : step_.idOf(matrixTranspose(step_.handle(matrix)));
  }

  /// The backward pass adds each term of a gradient on the right of those before.
  ValueIds termsOf(ValueId total) const {
    ValueIds terms;
    const auto hasItsType = [&](const Graph& graph, ValueId id) { return graph.type(id) == graph.type(total); };
    ValueId earlier = 0;
    ValueId term = 0;
    while (matches(step_, total, m::op(kAdd, m::allOf(hasItsType, &earlier), m::allOf(hasItsType, &term)))) {
      terms.push_back(term);
      total = earlier;
    }
    return joined(terms, ValueIds{total});
  }

  /// Otherwise the body may become one generated loop, which is better off with its sums.
  bool multipliesByLargeWeights() const {
    return std::ranges::any_of(body_.nodes(), [&](const Node& node) {
      return node.is(kMmul) && std::ranges::any_of(node.inputs, [&](ValueId x) {
               return changes_[x] == Change::none && !isTinyMatrix(body_.type(x));
             });
    });
  }

  void splitTotal(size_t parameter) {
    const ValueId total = step_.idOf(backward_.gradients[parameter]);
    if (isTinyMatrix(step_.type(total))) return sums_.push_back({parameter, total});
    const std::optional<Shape> sizes = step_.type(total).shape;
    const bool isRow = sizes && (sizes->size() < 2 || (sizes->size() == 2 && sizes->front() == 1));
    const bool sumsLast = isRow && multipliesByLargeWeights();
    SDVariable rest;
    for (const ValueId term : termsOf(total)) {
      ValueId left = 0;
      ValueId right = 0;
      if (matches(step_, term, m::op(kMmul, &left, &right)) && isChangingMatrix(left) && isChangingMatrix(right)) {
        products_.push_back({parameter, transposed(left), right});
      } else if (sumsLast && matches(step_, term, m::op(kSumTo, &left)) && isChangingMatrix(left)) {
        rowSums_.push_back({parameter, left});
      } else {
        rest = rest ? rest + step_.handle(term) : step_.handle(term);
      }
    }
    if (rest) sums_.push_back({parameter, step_.idOf(rest)});
  }

  /// A cheap function of one changing value is computed again, since that value takes no more memory.
  bool isRecorded(ValueId id) const {
    if (id >= body_.valueCount() || changes_[id] != Change::elements) return false;
    const Node& node = body_.producer(id);
    if (recomputes_) return node.isLeaf() || node.op->traits.reduction;
    const bool isCheap = node.op->traits.elementwise || node.op->traits.movesData;
    return !isCheap || std::ranges::count_if(node.inputs, [&](ValueId v) { return changes_[v] != Change::none; }) > 1;
  }

  /// Stacks those of the values that are not stacked yet, in a copy of the scan.
  void record(ValueIds values) {
    std::erase_if(values, [&](ValueId id) { return stacks_.contains(id); });
    if (values.empty()) return;
    const auto recorder = std::make_shared<Graph>(body_);
    recorder->setOutputs(joined(partOf(body_.outputs(), 0, parts_.states), values));
    const Variables results = applyAll(kScan, c_.args(), c_.attributes(), {recorder});
    for (size_t i = 0; i < values.size(); ++i) stacks_[values[i]] = results[parts_.states + i];
  }

  /// The values that are needed for all steps at once.
  ValueIds wantedStacks() const {
    ValueIds wanted;
    for (const SDVariable& gradient : partOf(backward_.gradients, parts_.states, parts_.firstCapture())) {
      if (gradient) wanted.push_back(step_.idOf(gradient));
    }
    for (const Product& product : products_) wanted.insert(wanted.end(), {product.left, product.right});
    for (const RowSum& sum : rowSums_) wanted.push_back(sum.rows);
    std::ranges::sort(wanted);
    wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
    return wanted;
  }

  /// Stacks all that is wanted, and returns the gradients of the first states and then the sums.
  Variables runBackwards() {
    const auto isGiven = [&](ValueId id) { return stacks_.contains(id) || isRecorded(id); };
    const ValueIds carried =
        joined(mapped(backward_.states, [&](size_t i) { return step_.idOf(backward_.gradients[i]); }),
               mapped(sums_, [](const Sum& sum) { return sum.term; }));
    ValueIds made = wantedStacks();
    record(reachedInputs(step_, joined(carried, made), isGiven));
    std::erase_if(made, isGiven);
    if (carried.empty() && made.empty()) return {};

    const ValueIds read = reachedInputs(step_, joined(carried, made), isGiven);
    const Variables initial =
        joined(mapped(backward_.states, [&](size_t i) { return c_.grad(i) ? c_.grad(i) : zerosLike(c_.arg(i + 1)); }),
               mapped(sums_, [&](const Sum& sum) { return zerosLike(c_.arg(sum.parameter + 1)); }));
    const ScanBody body = [&](const Variables& states, const Variables& items) {
      Graph& graph = Graph::of(c_.arg());
      GraphCopier copier(step_, graph);
      copier.bind(read, graph.idsOf(items));
      copier.bind(backward_.stateGrads, graph.idsOf(states));
      copier.bind(partOf(body_.inputs(), parts_.firstCapture()),
                  graph.idsOf(partOf(c_.args(), parts_.firstCapture() + 1)));
      ScanResult result{graph.handles(copier.copyUpTo(carried)), graph.handles(copier.copyUpTo(made))};
      for (size_t i = backward_.states.size(); i < states.size(); ++i) result.states[i] += states[i];
      return result;
    };
    const ScanResult result = scan(initial, mapped(read, [&](ValueId id) { return stacks_.at(id); }), body,
                                   {.reverse = !c_.attr<bool>("reverse"), .steps = c_.arg()});
    for (size_t i = 0; i < made.size(); ++i) stacks_[made[i]] = result.outputs[i];
    return result.states;
  }

  const GradContext& c_;
  BodyParts parts_;
  const Graph& body_;
  Backward backward_;
  /// The body, under the same ids, and then its gradient.
  Graph& step_;
  std::vector<Change> changes_;
  /// Whether only the states and the results of reductions are recorded.
  bool recomputes_ = false;
  std::vector<Sum> sums_;
  std::vector<Product> products_;
  std::vector<RowSum> rowSums_;
  /// For a value of one step, the value outside that holds it for all.
  std::map<ValueId, SDVariable> stacks_;
};

}  // namespace

Variables scanGradients(const GradContext& c) { return ScanGradient(c).run(); }

}  // namespace dodiff
