#include "passes/fusion/fuse_attention.h"

#include <algorithm>

#include "graph/walk.h"
#include "ops/support/known_ops.h"

namespace dodiff {
namespace {

/// The kernel's vectors run across queries, so with fewer of them plain products are faster.
constexpr int64_t kLeastQueries = 8;

/// Walks back from the second product, and collects the nodes that it passes.
class Matcher {
 public:
  Matcher(const Graph& graph, const std::vector<size_t>& uses) : graph_(graph), uses_(uses) {}

  std::optional<AttentionMatch> matchUpTo(ValueId result) {
    const Node& product = graph_.producer(result);
    if (!product.is(kMmul) || graph_.type(result).dtype != DType::f32) return std::nullopt;
    scores_ = graph_.type(product.inputs[0]);
    const Sizes sizes = graph_.type(result).sizes();
    const Sizes scoreSizes = scores_.sizes();
    const bool repeatsScores = !std::equal(sizes.begin(), sizes.end() - 1, scoreSizes.begin(), scoreSizes.end() - 1);
    if (repeatsScores || sizes[sizes.size() - 2] < kLeastQueries) return std::nullopt;

    match_.values = product.inputs[1];
    match_.nodes = {graph_.value(result).producer};
    const std::optional<ValueId> scores = beforeSoftmax(beforeNanGuard(product.inputs[0]));
    if (!scores || !takeScores(*scores, /*uses=*/2)) return std::nullopt;
    std::ranges::reverse(match_.steps);
    std::ranges::sort(match_.nodes);
    return match_;
  }

 private:
  /// The operands of the value's node, if it has that op and the value is read no more often than the pattern does.
  /// Otherwise none.
  ValueIds operandsOf(ValueId value, std::string_view op, size_t uses = 1) const {
    const Node& node = graph_.producer(value);
    return node.op->name == op && uses_[value] == uses ? node.inputs : ValueIds{};
  }

  void take(std::initializer_list<ValueId> values) {
    for (const ValueId value : values) match_.nodes.push_back(graph_.value(value).producer);
  }

  std::optional<float> numberIn(ValueId value) const {
    const std::optional<Tensor>& constant = graph_.value(value).constant;
    return constant && constant->rank() == 0 ? std::optional(constant->item<float>()) : std::nullopt;
  }

  bool reducesRowsOf(ValueId value, std::string_view op, ValueId x) const {
    const ValueIds operands = operandsOf(value, op);
    if (operands.size() != 2 || operands[0] != x) return false;
    const std::optional<Tensor>& axes = graph_.value(operands[1]).constant;
    const size_t rank = scores_.sizes().size();
    return axes && axes->size() == 1 && normalizeAxis(axes->item<int64_t>(), rank) == rank - 1 &&
           graph_.producer(value).attributes.get<bool>("keepDims");
  }

  /// where(weights != weights, 0, weights). It reads them three times.
  ValueId beforeNanGuard(ValueId value) {
    const ValueIds guard = operandsOf(value, "where");
    if (guard.empty() || numberIn(guard[1]) != 0 || operandsOf(guard[0], "neq") != ValueIds{guard[2], guard[2]})
      return value;
    take({value, guard[0]});
    match_.dropsNan = true;
    return guard[2];
  }

  /// e * (1 / sum(e)), where e is exp(x - max(x)).
  std::optional<ValueId> beforeSoftmax(ValueId weights) {
    const ValueIds factors = operandsOf(weights, "mul", match_.dropsNan ? 3 : 1);
    if (factors.empty()) return std::nullopt;
    const ValueIds exponent = operandsOf(factors[0], "exp", 2);
    const ValueIds quotient = operandsOf(factors[1], "div");
    if (exponent.empty() || quotient.empty() || numberIn(quotient[0]) != 1) return std::nullopt;
    const ValueIds difference = operandsOf(exponent[0], "sub");
    if (difference.empty() || !reducesRowsOf(quotient[1], "sum", factors[0]) ||
        !reducesRowsOf(difference[1], "max", difference[0])) {
      return std::nullopt;
    }
    take({weights, factors[0], factors[1], quotient[1], exponent[0], difference[1]});
    return difference[0];
  }

  /// Takes all from the first product up to `value`, or nothing.
  bool takeScores(ValueId value, size_t uses = 1) {
    if (uses_[value] != uses || graph_.type(value) != scores_) return false;
    const Node& node = graph_.producer(value);
    if (node.is(kMmul)) {
      match_.queries = beforeScaling(node.inputs[0], match_.queryScale);
      match_.keys = beforeScaling(node.inputs[1], match_.keyScale);
    } else if (match_.steps.size() == kMaxScoreSteps || !takeStep(node)) {
      return false;
    }
    take({value});
    return true;
  }

  bool takeStep(const Node& node) {
    using enum ScoreStep::Kind;
    const ValueIds& in = node.inputs;
    const auto takes = [&](ValueId scores, const ScoreStep& step) {
      match_.steps.push_back(step);
      if (takeScores(scores)) return true;
      match_.steps.pop_back();
      return false;
    };
    const auto selects = [&](ValueId scores, ScoreStep::Kind kind, ValueId other) {
      const std::optional<float> replacement = numberIn(other);
      return replacement && takes(scores, {kind, in[0], *replacement});
    };
    if (node.is(kAdd)) return takes(in[0], {add, in[1]}) || takes(in[1], {add, in[0]});
    if (node.is(kMul)) return takes(in[0], {multiply, in[1]}) || takes(in[1], {multiply, in[0]});
    if (node.is(kDiv)) return takes(in[0], {divide, in[1]});
    return node.is(kWhere) && (selects(in[1], keepWhere, in[2]) || selects(in[2], replaceWhere, in[1]));
  }

  ValueId beforeScaling(ValueId value, float& scale) {
    const ValueIds factors = operandsOf(value, "mul");
    const std::optional<float> number = factors.empty() ? std::nullopt : numberIn(factors[1]);
    if (!number) return value;
    take({value});
    scale = *number;
    return factors[0];
  }

  const Graph& graph_;
  const std::vector<size_t>& uses_;
  Type scores_;
  AttentionMatch match_;
};

}  // namespace

const OpDef& fusedAttention() {
  static const OpDef op = [] {
    OpDef fused = kFusedLoop;
    fused.name = "fused_attention";
    return fused;
  }();
  return op;
}

AttentionMatch attentionIn(const Graph& region) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): it matched before it was outlined
  return Matcher(region, useCounts(region)).matchUpTo(region.outputs()[0]).value();
}

void fuseAttention(Graph& graph) {
  const std::vector<size_t> uses = useCounts(graph);
  std::vector<bool> taken(graph.nodes().size());
  std::vector<Group> groups;
  for (const Node& node : graph.nodes()) {
    const std::optional<AttentionMatch> match = Matcher(graph, uses).matchUpTo(node.outputs[0]);
    // The last product of one attention may be the first of the next.
    if (!match || std::ranges::any_of(match->nodes, [&](NodeId id) { return taken[id]; })) continue;
    for (const NodeId id : match->nodes) taken[id] = true;
    groups.push_back(match->nodes);
  }
  outline(graph, groups, fusedAttention());
}

}  // namespace dodiff
