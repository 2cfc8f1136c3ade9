#include "runtime/cpu/attention/attention.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "graph/structure.h"
#include "graph/tensor/memory.h"
#include "graph/threads/denormals.h"
#include "runtime/cpu/attention/flash.h"
#include "runtime/schedule/chunks.h"

namespace dodiff {
namespace {

using attention::kMaxPanel;
using attention::Matrix;

/// The kernel's operands. Those of the score steps follow, and then the result.
enum Place : uint8_t { kQueries, kKeys, kValues, kFirstStep };

std::vector<size_t> lastTwoSwapped(size_t rank) {
  std::vector<size_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::iter_swap(axes.rbegin(), axes.rbegin() + 1);
  return axes;
}

/// Splits the queries of all heads evenly among threads.
class AttentionKernel {
 public:
  /// All arrays have the same batch axes, and a row for each query or key.
  AttentionKernel(AttentionMatch match, Arrays arrays, const ScheduleBuilder& builder)
      : match_(std::move(match)),
        arrays_(std::move(arrays)),
        extents_{rowsOf(kKeys), arrays_[kKeys].sizes().back(), arrays_[kValues].sizes().back()},
        heads_(elementCount(arrays_.back().sizes()) / (rowsOf(kQueries) * extents_.outputs)),
        threads_(threadsForFlops(flops(), builder.threads())) {}

  double flops() const {
    const double scores = static_cast<double>(heads_ * rowsOf(kQueries)) * static_cast<double>(extents_.keys);
    return 2 * scores * static_cast<double>(extents_.features + extents_.outputs);
  }
  size_t scratchBytes() const { return threads_ * threadBytes(); }

  void operator()(std::span<std::byte* const> operands, std::byte* scratch) const {
    const FlushDenormals flush;
    parallelFor(threads_,
                [&](int part) { runPart(part, operands, reinterpret_cast<float*>(scratch + (part * threadBytes()))); });
  }

 private:
  int64_t rowsOf(Place place) const { return arrays_[place].sizes().rbegin()[1]; }
  size_t threadBytes() const { return alignUp(attention::scratchBytes(extents_)); }

  void runPart(int part, std::span<std::byte* const> operands, float* scratch) const {
    const int64_t queries = rowsOf(kQueries);
    const int64_t panels = (queries + kMaxPanel - 1) / kMaxPanel;
    const int64_t end = heads_ * panels * (part + 1) / threads_;
    for (int64_t panel = heads_ * panels * part / threads_; panel < end; panel += panels - (panel % panels)) {
      const int64_t first = panel % panels * kMaxPanel;
      runHead(operands, panel / panels, first, std::min(queries - first, (end - panel) * kMaxPanel), scratch);
    }
  }

  /// One head's matrix of an operand, from a row on.
  template <class T>
  Matrix<T> matrixOf(std::span<std::byte* const> operands, size_t place, int64_t head, int64_t row) const {
    const Layout& layout = arrays_[place].layout;
    const size_t rows = layout.rank() - 2;
    int64_t offset = row * layout.strides[rows];
    for (size_t axis = rows; axis-- > 0; head /= layout.sizes[axis])
      offset += head % layout.sizes[axis] * layout.strides[axis];
    std::byte* data = operands[place] + (offset * static_cast<int64_t>(byteSize(arrays_[place].dtype)));
    return {reinterpret_cast<T*>(data), layout.strides[rows], layout.strides[rows + 1]};
  }

  void runHead(std::span<std::byte* const> operands, int64_t head, int64_t first, int64_t count, float* scratch) const {
    std::array<Matrix<const void>, kMaxScoreSteps> steps;
    for (size_t i = 0; i < match_.steps.size(); ++i)
      steps[i] = matrixOf<const void>(operands, kFirstStep + i, head, first);
    const attention::Head matrices{.queryCount = count,
                                   .queries = matrixOf<const float>(operands, kQueries, head, first),
                                   .keys = matrixOf<const float>(operands, kKeys, head, 0),
                                   .values = matrixOf<const float>(operands, kValues, head, 0),
                                   .stepOperands = steps,
                                   .result = matrixOf<float>(operands, arrays_.size() - 1, head, first)};
    attention::attend(match_, extents_, matrices, scratch);
  }

  AttentionMatch match_;
  Arrays arrays_;
  attention::Extents extents_;
  int64_t heads_;
  int threads_;
};

/// Where a value that the region reads lies.
Array arrayOf(const LowerContext& c, ValueId value) {
  const Graph& region = *c.region(0);
  if (const std::optional<Tensor>& constant = region.value(value).constant) return c.builder().constant(*constant);
  return c.operand(std::ranges::find(region.inputs(), value) - region.inputs().begin());
}

/// With the result's batch axes.
Array batched(const LowerContext& c, const Array& array, std::span<const int64_t> matrix) {
  Sizes sizes = c.resultType().sizes();
  std::ranges::copy(matrix.last(2), sizes.end() - 2);
  return array.with(array.layout.broadcastTo(sizes));
}

Array matricesOf(const LowerContext& c, ValueId value) {
  const Array array = arrayOf(c, value);
  return batched(c, array, array.sizes());
}

/// With the queries next to each other. All layers share the one copy of a mask.
Array acrossQueries(ScheduleBuilder& builder, const Array& array) {
  const Layout& layout = array.layout;
  if (layout.rank() < 2 || layout.strides.rbegin()[1] == 0) return array;
  return layout.sizes.rbegin()[1] == 1
             ? array
             : builder.inLayout(array, Layout::packed(layout.sizes, lastTwoSwapped(layout.rank())));
}

/// Heads that were split off the queries' features are then merged again for free.
Layout resultLayout(const Layout& queries, const Sizes& sizes) {
  const std::vector<size_t> order = queries.order();
  return order.back() == sizes.size() - 1 ? Layout::packed(sizes, order) : Layout::rowMajor(sizes);
}

}  // namespace

Arrays lowerAttention(const LowerContext& c) {
  const AttentionMatch match = attentionIn(*c.region(0));
  const Array queries = matricesOf(c, match.queries);
  const Array keys = matricesOf(c, match.keys);
  const Sizes scores = {queries.sizes().rbegin()[1], keys.sizes().back()};
  Arrays inputs = {queries, keys.with(keys.layout.permuted(lastTwoSwapped(keys.layout.rank()))),
                   matricesOf(c, match.values)};
  for (const ScoreStep& step : match.steps) {
    inputs.push_back(batched(c, acrossQueries(c.builder(), arrayOf(c, step.operand)), scores));
  }
  const Array result = c.builder().allocate(DType::f32, resultLayout(queries.layout, c.resultType().sizes()));

  Arrays arrays = inputs;
  arrays.push_back(result);
  const AttentionKernel kernel(match, arrays, c.builder());
  c.builder().emit({.implementation = "tiled attention",
                    .instantiate = stateless(kernel),
                    .scratchBytes = kernel.scratchBytes(),
                    .flops = kernel.flops(),
                    .signature = [region = c.region(0)] { return structureOf(*region); }},
                   inputs, {result});
  return {result};
}

}  // namespace dodiff
