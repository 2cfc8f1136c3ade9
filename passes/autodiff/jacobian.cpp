#include <algorithm>

#include <dodiff/control_flow.h>
#include <dodiff/grad.h>
#include <dodiff/matmul.h>
#include <dodiff/slicing.h>

#include "graph/gradient_flow.h"
#include "graph/support/lists.h"
#include "graph/tensor/limits.h"
#include "graph/tensor/polynomial.h"
#include "graph/transaction.h"
#include "graph/walk.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "passes/autodiff/differentiate.h"
#include "passes/autodiff/forward.h"
#include "passes/autodiff/linear_map.h"

namespace dodiff {
namespace {

void checkFitsMemory(const SDVariable& y, const SDVariable& x) {
  if (!typeOf(y).isConcrete() || !typeOf(x).isConcrete()) return;
  const auto countOf = [](const SDVariable& v) { return static_cast<double>(elementCount(typeOf(v).sizes())); };
  const double bytes = countOf(y) * countOf(x) * static_cast<double>(byteSize(x.dataType()));
  checkLimit(&Limits::memoryBytes, static_cast<uint64_t>(std::min(bytes, 0x1p63)),
             fmt::format("the derivatives of {} by {:?}, which is {}, would take", typeOf(y), x.name(), typeOf(x)));
}

/// The values between x and y.
Variables valuesBetween(const SDVariable& y, const SDVariable& x) {
  Graph& graph = Graph::of(y);
  const ValueIds roots = {graph.idOf(y)};
  const ValueSet between = reachedValues(graph, roots, activeValues(graph, ValueIds{graph.idOf(x)}, roots));
  ValueIds ids(between.begin(), between.end());
  std::ranges::sort(ids);
  return joined(graph.handles(ids), Variables{x, y});
}

/// A bool that holds as long as the named constants that give sizes and axes to those values are neither set nor fed.
/// Empty if there are none.
SDVariable shapesStayAsBuilt(const Variables& values) {
  Graph& graph = Graph::of(values[0]);
  ValueSet decides;
  SDVariable holds;
  const std::vector<NodeId> nodes = nodesUpTo(graph, graph.idsOf(values), [](ValueId) { return false; });
  for (const NodeId id : nodes | std::views::reverse) {
    const Node& node = graph.node(id);
    bool resultsDecide = false;
    for (const ValueId output : node.outputs) {
      if (!decides.contains(output)) continue;
      resultsDecide = true;
      const std::optional<Tensor> built = graph.value(output).constant;
      if (!built || !graph.names().isChosen(output)) continue;
      const SDVariable isSame = all(graph.handle(output) == constantBeside(values[0], *built));
      holds = holds ? holds & isSame : isSame;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Role role = node.op->role(i);
      if (role == Role::shape || (resultsDecide && role != Role::sizesOnly)) decides.insert(node.inputs[i]);
    }
  }
  return holds;
}

/// The two ways to the Jacobian. An op may have a rule for only one.
struct Modes {
  Modes(const SDVariable& y, const SDVariable& x, const Variables& held) {
    bool matchesReverse = true;
    const auto forwardPass = [&](const SDVariable& mask) {
      const Tangents found = pushForward({y}, {x}, {castTo(mask, x.dataType())});
      matchesReverse = found.matchReverseMode;
      return castTo(found.values[0], x.dataType());
    };
    // `where`, unlike a product with a unit vector, keeps an infinite derivative of one element out of the other rows.
    const auto reverseMap = [&] {
      return LinearMap(y, x, [&](const SDVariable& mask) { return grad(where(mask, y, 0), x); }, held);
    };
    forward = unlessItFails([&] { return LinearMap(x, y, forwardPass, held); });
    if (!matchesReverse) forward.reset();
    reverse = forward ? unlessItFails(reverseMap) : reverseMap();
  }

  Modes withRowsCompressed() const {
    Modes modes = *this;
    // Without forward mode, nothing shows that a user's rule takes zeros to zeros.
    if (!forward) return modes;
    modes.forward->compressRows();
    if (reverse) modes.reverse->compressRows();
    return modes;
  }

  /// By the mode with the fewer passes.
  SDVariable matrix() const {
    const auto byForward = [&] { return matrixTranspose(forward->matrix()); };
    const auto byReverse = [&] { return reverse->matrix(); };
    if (!forward || !reverse) return forward ? byForward() : byReverse();
    const Dim forwardCount = forward->knownPassCount();
    const Dim reverseCount = reverse->knownPassCount();
    if (forwardCount == reverseCount && reverse->workBeyondPasses() < forward->workBeyondPasses()) return byReverse();
    if (forwardCount == 1 || isNeverNegative(reverseCount - forwardCount)) return byForward();
    if (reverseCount == 1 || isNeverNegative(forwardCount - reverseCount)) return byReverse();
    return ifCond(forward->passCount() <= reverse->passCount(), byForward, byReverse);
  }

  std::optional<LinearMap> forward;
  std::optional<LinearMap> reverse;
};

enum class Preference : uint8_t { fewerPasses, forward };

SDVariable derivatives(const SDVariable& y, const SDVariable& x, Preference preference) {
  checkDifferentiable({y}, {x});
  Graph& graph = Graph::of(y);
  const Variables held = valuesBetween(y, x);
  const ScopedValue<Origin> origin = attributeToGradientOf(graph, graph.producer(graph.idOf(y)));
  Modes modes(y, x, held);
  if (preference == Preference::forward && modes.forward) modes.reverse.reset();
  const Modes compressed = modes.withRowsCompressed();
  const SDVariable asBuilt = shapesStayAsBuilt(held);
  const SDVariable matrix = asBuilt ? ifCond(
                                          asBuilt, [&] { return compressed.matrix(); }, [&] { return modes.matrix(); })
                                    : compressed.matrix();
  return reshape(matrix, concat({shape(y), shape(x)}, 0));
}

/// The parts of y, if it lists a few long blocks one after the other, as the residuals of a fit and of its regularizer.
/// Each may keep its rows apart, which the whole does not.
Variables blocksOf(const SDVariable& y, const SDVariable& x) {
  constexpr size_t kMostBlocks = 8;
  constexpr int64_t kFewestRows = 32;
  Graph& graph = Graph::of(y);
  const Node* node = &graph.producer(graph.idOf(y));
  while (node->is(kIdentity) || node->is(kReshape)) node = &graph.producer(node->inputs[0]);
  if (!node->is(kConcat) || node->inputs.size() > kMostBlocks || node->outputs[0] <= graph.idOf(x)) return {};
  const Variables parts = graph.handles(node->inputs);
  if (!std::ranges::all_of(parts, &SDVariable::hasRank)) return {};
  const auto isLong = [](const SDVariable& part) {
    const Dim rows = part.getShape()[0];
    return !rows.isNumber() || rows.number() >= kFewestRows;
  };
  const bool isListed = normalizeAxis(node->attributes.get<int64_t>("axis"), parts[0].rank()) == 0;
  return isListed && std::ranges::any_of(parts, isLong) ? parts : Variables{};
}

SDVariable jacobianInBlocks(const SDVariable& y, const SDVariable& x) {
  const Variables blocks = blocksOf(y, x);
  if (blocks.empty()) return derivatives(y, x, Preference::fewerPasses);
  const Variables parts =
      mapped(blocks, [&](const SDVariable& block) { return derivatives(block, x, Preference::fewerPasses); });
  return reshape(concat(parts, 0), concat({shape(y), shape(x)}, 0));
}

}  // namespace

SDVariable jacobian(const SDVariable& y, const SDVariable& x) {
  checkFitsMemory(y, x);
  Transaction transaction(Graph::of(y));
  return transaction.commit({jacobianInBlocks(y, x)})[0];
}

SDVariable hessian(const SDVariable& loss, const SDVariable& x) {
  checkFitsMemory(x, x);
  Transaction transaction(Graph::of(loss));
  return transaction.commit({derivatives(grad(loss, x), x, Preference::forward)})[0];
}

}  // namespace dodiff
