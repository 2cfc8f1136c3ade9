#include "runtime/cpu/attention/tile_program.h"

#include <algorithm>
#include <map>

#include "graph/walk.h"
#include "ops/support/known_ops.h"
#include "passes/fusion/loop_domain.h"
#include "passes/fusion/outline.h"

namespace dodiff::cpu {
namespace {

/// When a node runs. The loops of a sweep alternate between the two widths of lanes. The odd ones have that of the
/// scores, so that a comparison of positions comes before all else.
struct Stage {
  auto operator<=>(const Stage&) const = default;

  size_t sweep = 0;
  size_t loop = 0;
};

Type scoresOf(const Graph& region) {
  const Node& first = *std::ranges::find_if(
      region.nodes(), [](const Node& node) { return node.is(kMmul) || node.op->traits.reduction; });
  return region.type(first.is(kMmul) ? first.outputs[0] : first.inputs[0]);
}

class Arranger {
 public:
  Arranger(const Graph& region, TileProgram& program) : region_(region), program_(program) {}

  void run() {
    for (const ValueId output : region_.outputs()) {
      if (region_.producer(output).is(kMmul)) {
        addSum(output);
      } else {
        place(output);
      }
    }
    const std::vector<std::vector<NodeId>> readers = consumers(region_);
    for (auto& [stage, nodes] : loops_) {
      std::ranges::sort(nodes);
      ValueIds outputs;
      for (const NodeId id : nodes) {
        const ValueId value = region_.node(id).outputs[0];
        const auto isOutside = [&](NodeId reader) { return !std::ranges::binary_search(nodes, reader); };
        if (region_.node(id).op->traits.reduction || std::ranges::any_of(readers[value], isOutside))
          outputs.push_back(value);
      }
      const Outlined loop = outlinedCopy(region_, nodes, outputs);
      sweep(stage.sweep).loops.push_back({loop.body, loop.operands, outputs});
    }
  }

 private:
  TileProgram::Sweep& sweep(size_t index) {
    program_.sweeps.resize(std::max(program_.sweeps.size(), index + 1));
    return program_.sweeps[index];
  }

  MatrixOperand matrix(ValueId value) const { return matrixOperand(region_, value, *program_.scores.shape); }

  void addSum(ValueId result) {
    const NodeValues& operands = region_.producer(result).inputs;
    // A * tile is the transpose of tileᵀ * Aᵀ.
    const bool isTransposed = region_.producer(matrix(operands[0]).value).isLeaf();
    TileProgram::Sum sum{.tile = operands[isTransposed ? 1 : 0],
                         .matrix = matrix(operands[isTransposed ? 0 : 1]),
                         .isOverQueries = isTransposed,
                         .result = result,
                         .isTransposed = isTransposed};
    sum.matrix.isTransposed = sum.matrix.isTransposed != isTransposed;
    if (const Node& view = region_.producer(sum.tile); view.is(kPermute)) {
      sum.tile = view.inputs[0];
      sum.isOverQueries = !sum.isOverQueries;
    }
    sweep(place(sum.tile).sweep).sums.push_back(sum);
  }

  /// Gives the value and all that it needs their earliest stages.
  Stage place(ValueId value) {
    if (const auto known = stages_.find(value); known != stages_.end()) return known->second;
    const Node& node = region_.producer(value);
    if (node.isLeaf()) return {};
    if (node.is(kMmul)) {
      sweep(0).products.push_back({matrix(node.inputs[0]), matrix(node.inputs[1]), value});
      return stages_[value] = {};
    }
    Stage stage;
    for (const ValueId input : node.inputs) {
      const Stage ready = place(input);
      stage = std::max(stage, isReduction(input) ? Stage{ready.sweep + 1} : ready);
    }
    const bool isLikeScores =
        fitsAnyLanes(region_, node) || has64BitLanes(region_, node) == (program_.scores.dtype == DType::f64);
    if ((stage.loop % 2 == 1) != isLikeScores) ++stage.loop;
    for (const ValueId input : node.inputs) {
      const auto from = stages_.find(input);
      if (from != stages_.end() && from->second.sweep < stage.sweep && !isReduction(input)) program_.kept.insert(input);
    }
    loops_[stage].push_back(region_.value(value).producer);
    return stages_[value] = stage;
  }

  bool isReduction(ValueId value) const { return region_.producer(value).op->traits.reduction; }

  const Graph& region_;
  TileProgram& program_;
  std::map<ValueId, Stage> stages_;
  std::map<Stage, Group> loops_;
};

}  // namespace

TileProgram::TileProgram(const Graph& region) : scores(scoresOf(region)) { Arranger(region, *this).run(); }

}  // namespace dodiff::cpu
