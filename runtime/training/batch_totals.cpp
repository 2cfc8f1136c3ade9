#include "runtime/training/batch_totals.h"

#include <algorithm>
#include <numeric>

#include "graph/match.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "runtime/training/batch_dependence.h"
#include "runtime/training/objective.h"

namespace dodiff {
namespace {

using Kind = Dependence::Kind;

/// Each value has two forms: the original, which is computed from one part, and the one for the whole batch. They are
/// the same node unless the value depends on a total, so the network itself is not copied.
class TotalsBuilder {
 public:
  explicit TotalsBuilder(Graph& graph) : graph_(graph), dependence_(graph), whole_(graph.valueCount()) {
    std::iota(whole_.begin(), whole_.end(), 0);
  }

  LossFromTotals build(ValueId loss) {
    for (const NodeId id : nodesUpTo(graph_, {&loss, 1}, [](ValueId) { return false; })) {
      if (!graph_.node(id).isLeaf()) visit(graph_.node(id));
    }
    return {whole_[loss], totals_};
  }

 private:
  Kind kindOf(ValueId value) const { return dependence_.of(value).kind; }

  bool reads(const Node& node, Kind kind) const {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!takesSizes(node, i) && kindOf(node.inputs[i]) == kind) return true;
    }
    return false;
  }

  static bool takesSizes(const Node& node, size_t input) {
    return node.op->role(input) == Role::shape || node.op->role(input) == Role::sizesOnly;
  }

  void visit(const Node& node) {
    const ValueId result = node.outputs[0];
    const Kind kind = std::ranges::max(mapped(node.outputs, [&](ValueId value) { return kindOf(value); }));
    if (kind == Kind::none) return;
    // A per-part value keeps reading the sums and counts of its own part. It mixes with whole-batch values only where
    // terms of a loss are added.
    const bool addsTerms = node.is(kAdd) || node.is(kSub);
    const bool readsBatch = reads(node, Kind::wholeBatch) || reads(node, Kind::perExample);
    if (kind == Kind::perPart && readsBatch && !addsTerms && !dependence_.of(result).addsUp) return;

    const ScopedValue origin(graph_.origin, graph_.originOf(node));
    const ValueIds operands = operandsOf(node, kind);
    if (kind == Kind::wholeBatch && node.op->role(0) == Role::sizesOnly) {
      whole_[result] = graph_.idOf(wholeSizes(node));
    } else if (kind == Kind::wholeBatch && (reads(node, Kind::perExample) || reads(node, Kind::perPart))) {
      const SDVariable value = wholeReduction({node, graph_.handles(operands)});
      whole_[result] = graph_.idOf(castTo(value, graph_.type(result).dtype));
    } else if (operands != node.inputs) {
      const ValueIds& results = graph_.addCopy(graph_, node, operands).outputs;
      for (size_t i = 0; i < results.size(); ++i) whole_[node.outputs[i]] = results[i];
    }
  }

  /// The operands' whole-batch forms. Sizes, and integers that a per-example value may use as indices, stay those of
  /// the part.
  ValueIds operandsOf(const Node& node, Kind kind) {
    ValueIds operands = node.inputs;
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool mayIndex = kind == Kind::perExample && kindOf(operands[i]) == Kind::wholeBatch &&
                            isInteger(graph_.type(operands[i]).dtype);
      if (!takesSizes(node, i) && !mayIndex) operands[i] = whole_[operands[i]];
    }
    if (isMeanOfFixedBatch(node)) {
      const SDVariable divisor = graph_.handle(operands[1]);
      operands[1] = graph_.idOf(castTo(total(divisor), divisor.dataType()));
    }
    return operands;
  }

  /// A model with a fixed batch size holds its counts as constants. A sum that is divided by that size, or by the
  /// number of its terms, is a mean.
  bool isMeanOfFixedBatch(const Node& node) const {
    const Node* sum = nullptr;
    const Tensor* divisor = nullptr;
    if (!matches(graph_, node.outputs[0], m::op(kDiv, m::allOf(m::op(kSum), &sum), m::anyConstant(&divisor))))
      return false;
    if (kindOf(node.inputs[0]) != Kind::wholeBatch || kindOf(node.inputs[1]) != Kind::none) return false;
    if (!reads(*sum, Kind::perExample) || divisor->size() != 1) return false;
    const Type& terms = graph_.type(sum->inputs[0]);
    const auto count = divisor->item<double>();
    const auto results = static_cast<double>(elementCount(graph_.type(node.inputs[0]).sizes()));
    return dependence_.isFixedBatchSize(count) ||
           (terms.isConcrete() && count * results == static_cast<double>(elementCount(terms.sizes())));
  }

  SDVariable total(const SDVariable& term, std::optional<ValueId> source = {}) {
    const StateSlot slot = makeStoredVariable(Tensor::zeros(DType::f64, typeOf(term).sizes()));
    totals_.push_back({slot, graph_.addVariable(slot), graph_.idOf(castTo(term, DType::f64)), source});
    return graph_.handle(totals_.back().leaf);
  }

  SDVariable wholeSizes(const Node& node) {
    const SDVariable sizes = graph_.handle(node.outputs[0]);
    const SDVariable totals = castTo(total(sizes), sizes.dataType());
    if (sizes.rank() == 0) return totals;
    const Dim& examples = graph_.type(node.inputs[0]).shape->at(*dependence_.of(node.inputs[0]).axis);
    const Sizes addsUp =
        mapped(graph_.value(node.outputs[0]).elements, [&](const Dim& size) { return int64_t{size == examples}; });
    return where(constantBeside(sizes, toTensor(addsUp).castTo(DType::boolean)), totals, sizes);
  }

  SDVariable wholeReduction(const BuildContext& c) {
    const Node& node = c.node();
    const ValueId result = node.outputs[0];
    if (!node.op->traits.reduction || dependence_.of(node.inputs[0]).addsUp)
      return total(applyOp(*node.op, c.args(), c.attributes()), result);

    const DType dtype = c.arg().dataType();
    const SDVariable x = castTo(c.arg(), isFloat(dtype) ? updateType(dtype) : DType::f64);
    const auto totalOf = [&](const SDVariable& terms) {
      return total(sum(terms, axesOf(c), c.attr<bool>("keepDims") ? KeepDims::yes : KeepDims::no), result);
    };
    if (node.is(kMean)) {
      const SDVariable sums = totalOf(x);
      return sums / total(size(x) / std::max<int64_t>(elementCount(graph_.type(result).sizes()), 1));
    }
    if (node.is(kNorm2)) {
      const SDVariable squares = totalOf(square(castTo(x, DType::f64)));
      return where(squares == 0, 0, sqrt(squares));
    }
    if (node.is(kMin)) return totalOf(1 - x) == 0;
    return totalOf(x);  // A sum, or `any`, which the cast to bool completes.
  }

  Graph& graph_;
  BatchDependence dependence_;
  /// For each original value, its form for the whole batch.
  ValueIds whole_;
  std::vector<BatchTotal> totals_;
};

}  // namespace

LossFromTotals lossFromTotals(Graph& graph, ValueId loss) { return TotalsBuilder(graph).build(loss); }

}  // namespace dodiff
