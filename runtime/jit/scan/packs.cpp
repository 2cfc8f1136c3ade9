#include "runtime/jit/scan/packs.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "graph/support/lists.h"

namespace dodiff::jit {
namespace {

/// A function of this many instructions is worth the shuffles that gather its arguments and spread its results.
constexpr int64_t kCostlyInstructions = 12;

class Packer {
 public:
  Packer(const UnrolledBody& body, const std::vector<bool>& isLive, Packing packing, size_t laneCount)
      : body_(body), ops_(body.graph.ops()), isLeft_(isLive), packing_(packing), laneCount_(laneCount) {
    size_t most = 1;
    for (size_t state = 0; state < body.states; ++state) {
      const ScalarArray& array = body.inputs[state].scalars;
      if (array.elements.size() <= most) continue;
      most = array.elements.size();
      stateAxisSize_ = *std::ranges::find_if(array.sizes, [](int64_t size) { return size > 1; });
    }
  }

  Packs run() {
    Packs packs;
    for (size_t state = 0; state < body_.states; ++state) pack(body_.inputs[state].scalars, packs.states);
    for (size_t scalar = 0; scalar < ops_.size(); ++scalar)
      isLeft_[scalar] = isLeft_[scalar] && ops_[scalar].computes();
    for (const ScalarArray& array : body_.graph.computedArrays()) pack(array, packs.ops);
    packs.ops = withCostlyMerged(packs.ops);
    return packs;
  }

 private:
  /// The array as rows, which no pack spans.
  ScalarArray asRows(ScalarArray array) const {
    std::erase(array.sizes, 1);
    if (packing_ == Packing::flat || array.sizes.empty()) array.sizes = {std::ssize(array.elements)};
    if (packing_ == Packing::flat || packing_ == Packing::rows) return array;
    const auto axis = std::ranges::find(array.sizes, stateAxisSize_) - array.sizes.begin();
    if (packing_ == Packing::none || axis == std::ssize(array.sizes)) {
      array.sizes.push_back(1);
      return array;
    }
    std::vector<size_t> order(array.sizes.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
    return array.viewed(array.layout().permuted(order));
  }

  /// Adds packs for the elements that are left. Each keeps its lane, even if others have dropped out.
  void pack(const ScalarArray& array, std::vector<Lanes>& packs) {
    const ScalarArray rows = asRows(array);
    const auto length = static_cast<size_t>(rows.sizes.back());
    for (size_t begin = 0; begin < rows.elements.size();) {
      const size_t end = begin + std::min(laneCount_, length - (begin % length));
      std::vector<Scalar> members = partOf(rows.elements, std::exchange(begin, end), end);
      std::ranges::replace_if(members, [&](Scalar scalar) { return !isLeft_[scalar]; }, kNone);
      if (std::ranges::max(members) == kNone) continue;
      for (const Scalar member : packs.emplace_back(lanesOf(std::move(members)))) isLeft_[member] = false;
    }
  }

  /// The *depth* of a pack is the most costly packs on a path to it. Costly packs of one depth are independent, and
  /// merging them makes no cycle.
  std::vector<Lanes> withCostlyMerged(const std::vector<Lanes>& packs) {
    const std::vector<bool> changes = changingScalars(body_);
    std::vector<int> depths(ops_.size());
    std::vector<Lanes> merged;
    // By function, depth and whether it changes: the pack that may have room left.
    std::map<std::tuple<ScalarOp, int, bool>, size_t> open;
    for (const Lanes& pack : packs) {
      int depth = 0;
      bool isChanging = false;
      for (const Scalar member : pack) {
        isChanging = isChanging || changes[member];
        for (const Scalar arg : ops_[member].args) depth = std::max(depth, arg == kNone ? 0 : depths[arg]);
      }
      const ScalarOp function = body_.graph.functionOf(pack);
      size_t target = merged.size();
      if (body_.graph.instructionsOf(function) >= kCostlyInstructions) {
        size_t& last = open.try_emplace({function, ++depth, isChanging}, target).first->second;
        if (last < target && merged[last].size() + pack.size() > laneCount_) last = target;
        target = last;
      }
      if (target == merged.size()) merged.emplace_back();
      merged[target].insert(merged[target].end(), pack.begin(), pack.end());
      for (const Scalar member : pack) depths[member] = depth;
    }
    return mapped(merged, lanesOf);
  }

  const UnrolledBody& body_;
  const std::vector<ScalarOp>& ops_;
  /// For each scalar, whether it still needs a pack.
  std::vector<bool> isLeft_;
  Packing packing_;
  size_t laneCount_;
  int64_t stateAxisSize_ = 0;
};

}  // namespace

Lanes lanesOf(std::vector<Scalar> scalars) {
  scalars.resize(std::bit_ceil(scalars.size()), kNone);
  Scalar last = *std::ranges::find_if(scalars, [](Scalar scalar) { return scalar != kNone; });
  for (Scalar& scalar : scalars) last = scalar = scalar == kNone ? last : scalar;
  while (scalars.size() > 1) {
    const auto middle = scalars.begin() + (std::ssize(scalars) / 2);
    if (!std::equal(scalars.begin(), middle, middle)) break;
    scalars.erase(middle, scalars.end());
  }
  return scalars;
}

Packs choosePacks(const UnrolledBody& body, const std::vector<bool>& isLive, Packing packing, size_t laneCount) {
  return Packer(body, isLive, packing, laneCount).run();
}

std::vector<bool> changingScalars(const UnrolledBody& body) {
  std::vector<bool> changes;
  for (const ScalarOp& op : body.graph.ops()) {
    const auto isChanging = [&](Scalar arg) { return arg != kNone && changes[arg]; };
    changes.push_back(op.kind == ScalarOp::Kind::input ? body.changes(op.source)
                                                       : std::ranges::any_of(op.args, isChanging));
  }
  return changes;
}

}  // namespace dodiff::jit
