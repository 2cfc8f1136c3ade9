#include "passes/autodiff/linear_map.h"

#include <algorithm>
#include <set>

#include <dodiff/control_flow.h>
#include <dodiff/slicing.h>

#include "graph/tensor/limits.h"
#include "graph/tensor/polynomial.h"
#include "graph/walk.h"
#include "ops/control_flow/body.h"
#include "ops/support/family.h"
#include "ops/support/merge_axes.h"
#include "ops/support/operands.h"
#include "ops/support/positions.h"
#include "ops/support/transform_rules.h"
#include "passes/autodiff/batching.h"
#include "passes/autodiff/diagonal.h"

namespace dodiff {
namespace {

/// The most elements that one value of a chunk of passes should have: enough for the kernels' full speed, and few
/// enough for many such values within the limit on memory.
int64_t chunkElements() { return std::clamp<int64_t>(limit(&Limits::memoryBytes) / 512, 1, int64_t{1} << 20); }

/// All that needs no mask stays outside, so that the passes share it.
Closure tracePass(const Type& mask, const SDVariable& neighbour,
                  const std::function<SDVariable(const SDVariable&)>& pass) {
  return trace(
      Graph::of(neighbour), {mask}, [&](const Variables& given) { return Variables{pass(given[0])}; },
      [](const Node&) { return true; });
}

/// The number of elements of the largest value that the pass computes, and at least 1. A free number is read off an
/// outer value: one of those that the pass is known to hold, or a capture that has as many elements.
SDVariable largestSize(const Closure& pass, const Variables& held) {
  int64_t known = 1;
  std::set<std::string> freeCounts;
  anyNode(*pass.region, [&](const Graph& graph, const Node& node) {
    const std::optional<Shape>& shape = graph.type(node.outputs[0]).shape;
    if (node.isLeaf() || node.op->view || !shape) return false;
    const Dim count = elementCount(*shape);
    known = std::max(known, count.isNumber() ? count.number() : 1);
    freeCounts.insert(count.toString());
    return false;
  });
  SDVariable largest = constantBeside(held[0], Tensor::scalar(known));
  std::set<std::string> measured;
  for (size_t i = 0; const SDVariable& value : joined(held, pass.captures)) {
    const bool isHeld = i++ < held.size();
    const Dim count = value.hasRank() ? elementCount(value.getShape()) : Dim::unknown();
    if (count.isNumber() || (!isHeld && !freeCounts.contains(count.toString()))) continue;
    if (hasUnknown(count) || measured.insert(count.toString()).second) largest = maximum(largest, size(value));
  }
  return largest;
}

SDVariable ceilingOfQuotient(const SDVariable& a, const SDVariable& b) { return (a + b - 1) / b; }

}  // namespace

LinearMap::LinearMap(const SDVariable& input, SDVariable output,
                     const std::function<SDVariable(const SDVariable&)>& pass, Variables held)
    : input_(input),
      output_(std::move(output)),
      held_(std::move(held)),
      pass_(tracePass({DType::boolean, typeOf(input).shape}, input, pass)) {}

void LinearMap::compressRows() {
  if (!input_.hasRank() || !output_.hasRank()) return;
  const Shape sizes = input_.getShape();
  const int64_t axis = std::ranges::find_if(sizes, [](const Dim& size) { return size != 1; }) - sizes.begin();
  if (axis == std::ssize(sizes) || sizes[axis] == 0) return;

  RowImages found;
  const std::optional<Closure> pass = unlessItFails([&] {
    return tracePass({DType::boolean, partOf(sizes, axis + 1)}, input_, [&](const SDVariable& mask) {
      found = mapEachRow(pass_, broadcastTo(mask, shape(input_)), axis);
      return found.images;
    });
  });
  if (!pass) return;
  const Dim outputCount = elementCount(output_.getShape());
  const auto isSmall = [&](const Dim& count) { return count == 1 || isNeverNegative(outputCount - count); };
  const bool isCheap = std::ranges::all_of(joined(found.denseCounts, found.sharedCounts), isSmall);
  // The rows cannot be cut into chunks. So each value has to be as small as one, or not far larger than the matrix.
  const auto fits = [&](const Dim& count) {
    const Dim total = count * elementCount(sizes);
    return (total.isNumber() && total.number() <= chunkElements()) || isNeverNegative((outputCount * 4) - count);
  };
  if (isCheap || std::ranges::all_of(found.denseCounts, fits)) compressed_ = {*pass, axis, isCheap, found.denseCounts};
}

SDVariable LinearMap::passCount() const {
  if (!compressed_ || !compressed_->isCheap) return size(input_);
  return productOf(sizesOf(input_, compressed_->axis + 1), input_.rank() - compressed_->axis - 1);
}

Dim LinearMap::knownPassCount() const {
  if (!input_.hasRank()) return Dim::unknown();
  return elementCount(partOf(input_.getShape(), compressed_ && compressed_->isCheap ? compressed_->axis + 1 : 0));
}

double LinearMap::workBeyondPasses() const {
  if (!compressed_ || !compressed_->isCheap) return 0;
  const auto typical = [](const Dim& size) { return static_cast<double>(typicalSizes({size})[0]); };
  double perRow = 0;
  for (const Dim& count : compressed_->denseCounts) perRow += typical(count);
  return perRow * typical(input_.getShape()[compressed_->axis]);
}

SDVariable LinearMap::matrix() const {
  const SDVariable sizes = joinSizes({size(input_), size(output_)});
  if (!compressed_) return reshape(images(pass_, input_), sizes);
  const SDVariable row = broadcastTo(scalarLike(input_, 0), sizesOf(input_, compressed_->axis + 1));
  return reshape(moveAxis(images(compressed_->pass, row), 1, 0), sizes);
}

/// The pass on a mask for each element of `like`.
SDVariable LinearMap::images(const Closure& pass, const SDVariable& like) const {
  if (like.hasRank() && like.rank() == 0) {
    return expandDims(pass(Graph::of(like), {constantBeside(like, Tensor::scalar(true))})[0], {0});
  }
  const SDVariable count = size(like);
  const SDVariable positions = positionsOf(like);
  const Closure atPosition = trace(Graph::of(like), {{DType::i64, Shape{}}}, [&](const Variables& chosen) {
    return pass(Graph::of(like), {positions == chosen[0]});
  });
  const auto inOneBatch = [&](const SDVariable& chosen) {
    MappedValues arguments = {{chosen, true}};
    for (const SDVariable& capture : atPosition.captures) arguments.push_back({capture});
    return mapOverBatch(atPosition.region, arguments, shape(chosen))[0];
  };
  const SDVariable longest = maximum(chunkElements() / largestSize(pass_, held_), 1);
  const auto inChunks = [&] {
    // The last chunk is filled up with positions beyond the end.
    const SDVariable chunks = maximum(ceilingOfQuotient(count, longest), 1);
    const SDVariable length = ceilingOfQuotient(count, chunks);
    const ScanBody step = [&](const Variables& /*states*/, const Variables& chosen) {
      return ScanResult{.outputs = {inOneBatch(chosen[0])}};
    };
    const SDVariable all = scan({}, {reshape(iota(chunks * length), joinSizes({chunks, length}))}, step).outputs[0];
    return stridedSlice(mergeAxes(all, 0, 2), {0}, expandDims(count, {0}), {1});
  };
  return ifCond(count <= longest, [&] { return inOneBatch(iota(count)); }, inChunks);
}

}  // namespace dodiff
