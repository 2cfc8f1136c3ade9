#pragma once

// What an op's `forward` and `batch` rules are given. ops/support/transform_rules.h has the stock rules.

#include <functional>
#include <utility>
#include <vector>

#include "graph/op_def.h"

namespace dodiff {

/// A forward rule returns the tangent of each result, in that result's type; empty or left off where it is zero. A rule
/// that returns none at all leaves the node to the transposition of its `doDiff`.
class ForwardContext : public BuildContext {
 public:
  /// What the forward pass does for a rule.
  struct Pass {
    std::function<bool(const Node&, size_t result)> needs;
    std::function<Variables(const Variables& results, const Variables& wrt, const Variables& tangents)> pushForward;
  };

  ForwardContext(const Node& node, Variables args, Variables outs, Variables tangents, const Pass& pass)
      : BuildContext(node, std::move(args)), outs_(std::move(outs)), tangents_(std::move(tangents)), pass_(&pass) {}

  const SDVariable& out(size_t index = 0) const { return outs_[index]; }
  /// How the operand moves. One that does not has an empty handle.
  const SDVariable& tangent(size_t index = 0) const { return tangents_[index]; }
  /// Whether the result's tangent will be used.
  bool needs(size_t result) const { return pass_->needs(node(), result); }
  /// Differentiates other values, in any graph: returns the tangents of `results`, given those of `wrt`. An empty
  /// handle stands for zeros.
  Variables pushForward(const Variables& results, const Variables& wrt, const Variables& tangents) const {
    return pass_->pushForward(results, wrt, tangents);
  }

 private:
  Variables outs_;
  Variables tangents_;
  const Pass* pass_;
};

/// One value of a function that is mapped over a batch of examples.
struct MappedValue {
  SDVariable value;
  /// Whether `value` holds one for each example, along a new axis 0. Otherwise all examples share it.
  bool isBatched = false;
};
using MappedValues = std::vector<MappedValue>;

/// A batching rule returns the results with the batch along a new axis 0, or without one where the examples share them.
/// A rule that returns none leaves the node to a `scan`. It is called only if all ranks are known and an operand is
/// batched. That gives a shape only in an op with `controlFlow`.
class BatchContext : public BuildContext {
 public:
  using RegionMapper = MappedValues (*)(const Graph& region, const MappedValues& arguments, const SDVariable& size);

  BatchContext(const Node& node, Variables args, std::vector<bool> isBatched, SDVariable size, RegionMapper mapper)
      : BuildContext(node, std::move(args)),
        isBatched_(std::move(isBatched)),
        size_(std::move(size)),
        mapper_(mapper) {}

  bool isBatched(size_t index = 0) const { return isBatched_[index]; }
  MappedValue operand(size_t index) const { return {arg(index), isBatched(index)}; }
  /// The operand's rank in one example.
  int64_t rank(size_t index = 0) const { return arg(index).rank() - (isBatched(index) ? 1 : 0); }
  /// The number of examples, as an i64 vector of one element.
  const SDVariable& size() const { return size_; }
  /// Adds the nodes of a region, for the whole batch, to the graph of the arguments.
  MappedValues mapRegion(size_t index, const MappedValues& arguments) const {
    return mapper_(*region(index), arguments, size_);
  }

 private:
  std::vector<bool> isBatched_;
  SDVariable size_;
  RegionMapper mapper_;
};

}  // namespace dodiff
