#include "passes/specialize/transposed_weights.h"

#include <array>
#include <map>

#include <dodiff/matmul.h>

#include "graph/model/sharing.h"
#include "graph/walk.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "passes/rewrite/rewrite.h"
#include "passes/specialize/narrow_weights.h"

namespace dodiff {
namespace {

// A second copy saves the backward pass a transposition in each run. That is worth its memory for a small matrix, and
// for a model whose copies all stay in the caches.
constexpr size_t kLeastBytesOfMatrix = 1 << 16;
constexpr size_t kLeastBytesOfAll = 1 << 24;

bool onlyRenames(const Node& node) { return isIdentity(node) || node.is(kPermute); }

/// How the nodes that run each time read a matrix that follows from the weights alone.
struct Readers {
  /// As the first matmul has it.
  ValueId packed = 0;
  bool isPackedTransposed = false;
  bool readBothWays = false;
  bool needPlainForm = false;
};

class FrozenMatrices {
 public:
  explicit FrozenMatrices(const Graph& graph) : graph_(graph), varies_(dependsOnInputs(graph)) {
    for (const Node& node : graph.nodes()) {
      if (!readsFrozenMatrix(node)) continue;
      const MatrixView view = MatrixView::of(graph, node.inputs[1]);
      Readers& readers = matrices_.try_emplace(view.source, node.inputs[1], view.isTransposed).first->second;
      readers.readBothWays = readers.readBothWays || view.isTransposed != readers.isPackedTransposed;
    }
    std::erase_if(matrices_, [](const auto& entry) { return !entry.second.readBothWays; });
    if (!matrices_.empty()) findOtherReaders();
  }

  size_t totalBytes() const {
    size_t total = 0;
    for (const auto& entry : matrices_) total += bytesOf(entry.first);
    return total;
  }

  Variables share(const Site& site) const {
    if (!readsFrozenMatrix(site.node())) return {};
    const MatrixView view = MatrixView::of(graph_, site.node().inputs[1]);
    const auto found = matrices_.find(view.source);
    if (found == matrices_.end()) return {};
    const Readers& readers = found->second;
    // Only a packed matrix is read in a narrow type.
    if (readers.needPlainForm && site.is(kMmul))
      return site.rebuild({site.arg(), applyOp(eachRun(), {site.arg(1), site.graph().handle(graph_.inputs()[0])})});
    return {applyOp(packedMmul(), {site.arg(), site.graph().handle(readers.packed)},
                    {{"transposed", view.isTransposed != readers.isPackedTransposed}})};
  }

 private:
  /// Only nodes that vary are replaced, so new values do.
  bool varies(ValueId value) const {
    const NodeId producer = graph_.value(value).producer;
    return producer >= varies_.size() || varies_[producer];
  }

  size_t bytesOf(ValueId value) const {
    const Type& type = graph_.type(value);
    return type.isConcrete() ? elementCount(type.sizes()) * byteSize(type.dtype) : 0;
  }

  bool readsFrozenMatrix(const Node& node) const {
    if (!node.is(kMmul) && !node.is(wideningMmul())) return false;
    const ValueId matrix = node.inputs[1];
    return graph_.type(node.inputs[0]).dtype == DType::f32 && varies(node.inputs[0]) && !varies(matrix) &&
           bytesOf(matrix) >= kLeastBytesOfMatrix && graph_.type(matrix).shape->size() == 2;
  }

  void findOtherReaders() {
    for (const Node& node : graph_.nodes()) {
      if (onlyRenames(node) || !varies(node.outputs[0]) || readsFrozenMatrix(node)) continue;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.op->role(i) == Role::sizesOnly) continue;
        const auto found = matrices_.find(MatrixView::of(graph_, node.inputs[i]).source);
        if (found != matrices_.end()) found->second.needPlainForm = true;
      }
    }
  }

  const Graph& graph_;
  std::vector<bool> varies_;
  /// By their source.
  std::map<ValueId, Readers> matrices_;
};

Shapes packedProductShape(const InferContext& c) {
  Shape shape = c.shape();
  shape.back() = c.shape(1)[c.attr<bool>("transposed") ? 0 : 1];
  return {shape};
}

}  // namespace

MatrixView MatrixView::of(const Graph& graph, ValueId matrix) {
  MatrixView view{behindIdentities(graph, matrix)};
  for (ValueId operand = 0;
       matches(graph, view.source, m::allOf(m::op(kPermute, &operand), m::attribute("axes", Sizes{1, 0})));) {
    view = {behindIdentities(graph, operand), !view.isTransposed};
  }
  return view;
}

const OpDef& packedMmul() {
  static const OpDef op{
      .name = "packed_mmul",
      .traits = {.handlesHalves = true, .guardsSizes = true},
      .operands = {Role::data, Role::data},
      .attributes = {{"transposed", false}},
      .inferTypes = [](const InferContext&) { return DTypes{DType::f32}; },
      .inferShapes = packedProductShape,
      .decompose =
          [](const BuildContext& c) {
            const SDVariable weights = castTo(c.arg(1), DType::f32);
            return Variables{mmul(c.arg(), c.attr<bool>("transposed") ? matrixTranspose(weights) : weights)};
          },
  };
  return op;
}

void shareTransposedWeights(Graph& graph) {
  if (graph.inputs().empty()) return;
  const FrozenMatrices matrices(graph);
  if (matrices.totalBytes() < kLeastBytesOfAll) return;
  const std::array<Rule, 1> rules = {[&](const Site& site) { return matrices.share(site); }};
  rewrite(graph, rules);
}

}  // namespace dodiff
