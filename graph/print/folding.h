#pragma once

// Which ops of a large graph share a box. The copies of a repeat share those of the first, and neighbours can be
// merged.

#include "graph/print/repeats.h"

namespace dodiff {

class Folding {
 public:
  Folding(const Flowchart& flow, std::vector<Repeat> repeats);

  /// Merges the cheap ops after a matmul, convolution or the like into its box, and small clusters of cheap ops with
  /// one entry and one exit, such as a norm, into a box of their own.
  void mergeChains();
  /// Merges the gradient ops of each forward box, so that the backward pass mirrors the forward pass.
  void mergeGradients();
  /// Merges neighbours in the same name scope of that depth.
  void mergeScopes(int64_t depth);
  /// Merges runs of about `length` boxes, which end where few values are live.
  void mergeRuns(size_t length);

  const Flowchart& flow() const { return *flow_; }
  const std::vector<Repeat>& repeats() const { return repeats_; }
  /// The vertex that corresponds to this one in the first copy of each repeat.
  size_t original(size_t vertex) const { return originals_[vertex]; }
  /// A box is known by its last original.
  size_t boxOf(size_t vertex) const { return boxes_[originals_[vertex]]; }
  /// The originals in a box, in order. Empty for a vertex that is no box.
  const std::vector<size_t>& members(size_t box) const { return members_[box]; }
  /// The forward box that all ops in this box are the gradient of, if there is one.
  std::optional<size_t> primalOf(size_t box) const;
  /// The innermost repeat around the vertex.
  std::optional<size_t> repeatOf(size_t vertex) const { return innermost_[originals_[vertex]]; }
  /// The repeat in which the edge leads from one copy to a later one, if there is one.
  std::optional<size_t> carrierOf(size_t source, size_t reader) const;

 private:
  class Chains;

  /// Whether both lie in the same repeat and the same pass, forward or backward.
  bool areMergeable(size_t a, size_t b) const;
  void merge(size_t earlier, size_t later);
  std::string sourceOf(size_t vertex) const;
  /// Those of ops, in order.
  std::vector<size_t> boxes() const;

  const Flowchart* flow_;
  std::vector<Repeat> repeats_;
  /// For each repeat, the one around it.
  std::vector<std::optional<size_t>> parents_;
  std::vector<std::optional<size_t>> innermost_;
  /// For each gradient op, a forward op of the same origin.
  std::vector<std::optional<size_t>> primals_;
  std::vector<size_t> originals_;
  std::vector<size_t> boxes_;
  std::vector<std::vector<size_t>> members_;
};

}  // namespace dodiff
