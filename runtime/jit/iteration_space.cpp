#include "runtime/jit/iteration_space.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

#include "passes/fusion/loop_domain.h"
#include "runtime/jit/formulas.h"

namespace dodiff::jit {
namespace {

/// The inputs vote for their order of axes, each with its number of distinct elements. Row-major wins a tie.
AxisOrder commonOrder(std::span<const Layout> inputs, const PerAxis& shape) {
  std::map<AxisOrder, int64_t> votes = {{Layout::rowMajor(shape).order(), 0}};
  for (const Layout& input : inputs) {
    int64_t distinct = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) distinct *= input.strides[axis] == 0 ? 1 : shape[axis];
    votes[input.order()] += distinct;
  }
  return std::ranges::max_element(votes, {}, [](const auto& vote) { return vote.second; })->first;
}

/// Packed in `order`, with size 1 along the reduced axes.
Layout packedResult(PerAxis shape, const std::vector<bool>& reduced, const AxisOrder& order) {
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = reduced[axis] ? 1 : shape[axis];
  return Layout::packed(std::move(shape), order);
}

Layout withoutAxes(const Layout& layout, const std::vector<bool>& dropped) {
  AxisOrder kept;
  for (size_t axis = 0; axis < layout.rank(); ++axis) {
    if (!dropped[axis]) kept.push_back(axis);
  }
  return layout.permuted(kept);
}

/// The axis for a block's rows: the second innermost, unless an input is strided along the columns and contiguous along
/// another axis. Packing it is then a transposition that reads whole cache lines.
size_t rowAxis(std::span<const Layout> layouts) {
  const size_t rank = layouts.front().rank();
  for (const Layout& layout : layouts) {
    if (std::abs(layout.strides.back()) <= 1) continue;
    const auto* const dense = std::ranges::find(layout.strides, 1);
    if (dense != layout.strides.end()) return dense - layout.strides.begin();
  }
  return rank - 2;
}

/// Merges axes, and leaves the rows and columns last.
void arrangeAxes(std::vector<Layout>& layouts) {
  coalesce(layouts);
  if (layouts.front().rank() == 1) {
    for (Layout& layout : layouts) layout = layout.broadcastTo({1, layout.sizes[0]});
  }
  AxisOrder order(layouts.front().rank());
  std::iota(order.begin(), order.end(), 0);
  auto* const rows = order.begin() + static_cast<int64_t>(rowAxis(layouts));
  std::rotate(rows, rows + 1, order.end() - 1);
  for (Layout& layout : layouts) layout = layout.permuted(order);
}

}  // namespace

Access Stream::access() const {
  // A reduction gets a partial result for each row, even if the rows are then combined.
  const Rate acrossRows = rowStride() == 0 && !reduceOp ? Rate::perBlock : Rate::perRow;
  return {.bytes = static_cast<uint8_t>(elementBytes()),
          .rate = columnStride() == 0 ? acrossRows : Rate::perElement,
          .reduceOp = reduceOp.value_or(ReduceOp::sum)};
}

IterationSpace::IterationSpace(const Graph& body, std::span<const Layout> inputs, const Binding& binding) {
  const PerAxis shape = binding(domainOf(body, body.producer(body.outputs().front())));
  std::vector<Layout> layouts;
  layouts.reserve(inputs.size() + body.outputs().size());
  streams.reserve(layouts.capacity());
  const auto addStream = [&](ValueId value, const Layout& layout) {
    layouts.push_back(layout.broadcastTo(shape));
    streams.push_back({.dtype = body.type(value).dtype, .reduceOp = reduceOpOf(body.producer(value))});
  };

  for (size_t i = 0; i < inputs.size(); ++i) addStream(body.inputs()[i], inputs[i]);
  const AxisOrder order = commonOrder(layouts, shape);
  for (const ValueId output : body.outputs()) {
    const std::vector<bool> reduced = reducedAxes(body, body.producer(output));
    const Layout result = packedResult(shape, reduced, order);
    addStream(output, result);
    outputLayouts.push_back(body.type(output).shape->size() == shape.size() ? result : withoutAxes(result, reduced));
  }

  for (Layout& layout : layouts) layout = layout.permuted(order);
  arrangeAxes(layouts);
  sizes = layouts.front().sizes;
  for (size_t i = 0; i < streams.size(); ++i) streams[i].strides = layouts[i].strides;
  // A column stride of 0 marks a reduction over the row, so a lone column gets the stride 1.
  if (columns() == 1) {
    for (Stream& stream : streams) stream.strides.back() = 1;
  }
}

int64_t IterationSpace::countOf(const Stream& stream) const {
  int64_t count = 1;
  for (size_t axis = 0; axis < sizes.size(); ++axis) count *= stream.strides[axis] == 0 ? 1 : sizes[axis];
  return count;
}

int64_t IterationSpace::unitsOf(const Stream& stream) const {
  const int64_t count = countOf(stream);
  int64_t piece = count;
  size_t axis = 0;
  while (axis < sizes.size() && (sizes[axis] == 1 || stream.strides[axis] * sizes[axis] == piece))
    piece /= sizes[axis++];
  // The remaining axes must not reach beyond one piece.
  int64_t last = 0;
  for (; axis < sizes.size(); ++axis)
    last += stream.strides[axis] < 0 ? piece : stream.strides[axis] * (sizes[axis] - 1);
  return last < piece ? count / piece : 1;
}

}  // namespace dodiff::jit
