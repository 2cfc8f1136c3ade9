#include "runtime/epilogue/epilogue.h"

#include <algorithm>

#include <fmt/format.h>

#include "graph/copy.h"
#include "graph/support/lists.h"
#include "graph/threads/denormals.h"
#include "graph/walk.h"
#include "passes/fusion/fuse_epilogues.h"
#include "runtime/jit/block_loop.h"
#include "runtime/kernel_support/images.h"

namespace dodiff {
namespace {

/// The array itself if its columns are contiguous or broadcast, or else a copy in which they are contiguous.
Array withReadableColumns(FragmentBuilder& builder, Array array, size_t rank, size_t columnAxis) {
  Sizes sizes = array.sizes();
  sizes.insert(sizes.begin(), rank - sizes.size(), 1);
  array.layout = array.layout.broadcastTo(sizes);
  const int64_t stride = array.layout.strides[columnAxis];
  if (sizes[columnAxis] == 1 || stride == 0 || stride == 1) return array;
  return builder.inLayout(array, Layout::packed(sizes, withAxisLast(rank, columnAxis)));
}

/// The ops of a region from the value on that the kernel stores.
struct RemainingLoop {
  RemainingLoop(const Graph& region, ValueId stored)
      : computed(region.outputs()), isStoredNeeded(std::erase(computed, stored) > 0) {
    given = reachedInputs(region, computed,
                          [&](ValueId id) { return id == stored || region.producer(id).is(kPlaceholder); });
    std::erase(given, stored);
    body = extract(region, joined(given, ValueIds{stored}), computed);
  }

  ValueIds computed;
  bool isStoredNeeded;
  ValueIds given;
  /// Takes `given` and the stored value.
  Graph body;
};

}  // namespace

EpilogueForm::EpilogueForm(const Graph& region, const Node& anchor, size_t columnAxis)
    : region(&region),
      columnAxis(columnAxis),
      opCount(std::ranges::count(region.nodes(), false, &Node::isLeaf) - 1),
      values(anchor.outputs) {
  const std::vector<size_t> uses = useCounts(region);
  const std::vector<std::vector<NodeId>> readers = consumers(region);
  for (ValueId running = values[0]; uses[running] == 1 && !readers[running].empty(); running = values.back()) {
    const Node& next = region.node(readers[running][0]);
    const auto isAtHand = [&](ValueId input) { return input == running || region.producer(input).isLeaf(); };
    const std::optional<PostOp> postOp = PostOp::of(region, next, running, columnAxis);
    if (!postOp || postOps.size() == kMaxPostOps || !std::ranges::all_of(next.inputs, isAtHand)) break;
    postOps.push_back(*postOp);
    values.push_back(next.outputs[0]);
  }
}

int64_t EpilogueOps::cost() const {
  constexpr int64_t kCostOfLoopOp = 8;
  return kCostOfLoopOp * static_cast<int64_t>(form_.opCount - form_.postOps.size());
}

void Destination::runLoop(Interval rows, Interval columns, int thread) const {
  const KeepDenormals keep;
  loop->run(rows, columns, {loopInputs, resultAs<std::byte>(), loopOutputs},
            loopScratch + (thread * loop->scratchBytes()));
}

void Destination::finishAll(int64_t rows, int64_t columns, int threads) const {
  if (!hasLoop()) return;
  constexpr double kElementsPerThread = 1 << 13;
  const int chunks = threadsFor(static_cast<double>(rows * columns), kElementsPerThread, threads);
  parallelFor(chunks, [&](int chunk) { runLoop(share(rows, chunk, chunks), {0, columns}, chunk); });
}

Destination Epilogue::Code::bind(std::span<std::byte* const> operands, std::byte* scratch) const {
  const std::span outputs = operands.last(outputCount);
  return {.result = outputs[resultIndex],
          .isResultScratch = isResultScratch,
          .postOps = {postOps, operands.data()},
          .loop = loop.get(),
          .loopInputs = operands.data() + postOps.size(),
          .loopOutputs = outputs.data(),
          .loopScratch = scratch};
}

Epilogue::Epilogue(FragmentBuilder& builder, const EpilogueOps& ops, size_t postOpCount, const Layout& result,
                   DType dtype)
    : builder_(&builder), dtype_(dtype) {
  Code code{.postOps = partOf(ops.form_.postOps, 0, postOpCount)};
  for (size_t i = 0; i < postOpCount; ++i) inputs_.push_back(operandOfPostOp(ops, i, result));
  if (ops.needsLoop(postOpCount)) {
    addLoop(ops, ops.form_.values[postOpCount], result, code);
  } else {
    results_ = outputs_ = {builder.allocate(dtype, result)};
  }
  code.inputCount = inputs_.size();
  code.outputCount = outputs_.size();
  code_ = std::make_shared<const Code>(std::move(code));
}

Array Epilogue::operandOfPostOp(const EpilogueOps& ops, size_t index, const Layout& result) const {
  const ValueIds& inputs = ops.form_.region->producer(ops.form_.values[index + 1]).inputs;
  if (inputs.size() == 1) return builder_->constant(Tensor::zeros(dtype_, {}));
  const Array& operand = ops.arrays_[inputs[inputs[0] == ops.form_.values[index] ? 1 : 0]];
  const Layout layout = operand.layout.broadcastTo(result.sizes);
  const PostOp::Broadcast broadcast = ops.form_.postOps[index].broadcast;
  if (broadcast == PostOp::Broadcast::scalar) return operand;
  if (broadcast == PostOp::Broadcast::perElement) return builder_->inLayout(operand.with(layout), result);
  const size_t axis = ops.form_.columnAxis;
  return builder_->rowMajor(operand.with({{layout.sizes[axis]}, {layout.strides[axis]}, layout.offset}));
}

/// `stored` is the value that the kernel stores, and from which the loop goes on.
void Epilogue::addLoop(const EpilogueOps& ops, ValueId stored, const Layout& result, Code& code) {
  const Graph& region = *ops.form_.region;
  Memo& memo = *builder_->memo;
  const auto& [computed, isStoredNeeded, given, body] =
      memo.get<RemainingLoop>(&region.value(stored), [&] { return RemainingLoop(region, stored); });
  std::vector<Layout> layouts;
  for (const ValueId input : given) {
    inputs_.push_back(withReadableColumns(*builder_, ops.arrays_[input], result.rank(), ops.form_.columnAxis));
    layouts.push_back(inputs_.back().layout);
  }
  code.loop = std::make_shared<jit::BlockLoop>(body, layouts, result, ops.form_.columnAxis, memo.get<jit::CodeCache>());
  code.scratchBytes = code.loop->scratchBytes() * builder_->threads();

  // Unless something else reads what the kernel stores, the loop works in place, in one of its own outputs.
  for (const ValueId output : computed) outputs_.push_back(builder_->allocate(region.type(output).dtype, result));
  const std::optional<size_t> inPlace = isStoredNeeded ? std::nullopt : code.loop->outputInPlace();
  code.resultIndex = inPlace.value_or(outputs_.size());
  code.isResultScratch = !isStoredNeeded && !inPlace;
  if (!inPlace) outputs_.push_back(builder_->allocate(dtype_, result));
  for (const ValueId output : region.outputs()) {
    results_.push_back(outputs_[std::ranges::find(computed, output) - computed.begin()]);
  }
}

Arrays Epilogue::emit(Kernel kernel, const Arrays& inputs) const {
  kernel.scratchBytes += code_->scratchBytes;
  if (code_->loop) kernel.implementation += fmt::format(", epilogue in {}", toString(code_->loop->backend()));
  builder_->emit(std::move(kernel), joined(inputs_, inputs), outputs_);
  return results_;
}

}  // namespace dodiff
