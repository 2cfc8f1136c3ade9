#pragma once

// An epilogue is the elementwise ops that are fused into a matmul or convolution, its anchor. It runs in two parts. The
// leading post-ops are applied in registers, by our microkernel or by oneDNN. The rest becomes a JIT loop, which the
// kernel calls on each block of its result while that block is in the cache.

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/epilogue/post_op.h"
#include "runtime/schedule/builder.h"
#include "runtime/schedule/chunks.h"

namespace dodiff {

namespace jit {
class BlockLoop;
}

/// The nodes behind the anchor in the region of a `fused_epilogue`, for all sizes.
struct EpilogueForm {
  EpilogueForm() = default;
  EpilogueForm(const Graph& region, const Node& anchor, size_t columnAxis);

  const Graph* region = nullptr;
  size_t columnAxis = 0;
  size_t opCount = 0;
  /// The leading ops that have the form of post-ops.
  std::vector<PostOp> postOps;
  /// The anchor's result, then that of each post-op.
  ValueIds values;
};

/// The ops of an epilogue, before the kernel has decided how many it takes as post-ops. By default there are none.
class EpilogueOps {
 public:
  EpilogueOps() = default;
  /// `arrays` has the region's leaves.
  EpilogueOps(EpilogueForm form, Arrays arrays) : form_(std::move(form)), arrays_(std::move(arrays)) {}

  std::span<const PostOp> postOps() const { return form_.postOps; }
  /// Whether a post-op needs the lanes of a vector to be columns.
  bool hasOperandPerColumn() const {
    return std::ranges::count(postOps(), PostOp::Broadcast::perColumn, &PostOp::broadcast) > 0;
  }
  /// Whether a loop remains if the kernel takes that many of them.
  bool needsLoop(size_t postOpCount) const { return postOpCount < form_.opCount; }
  /// What the ops add to each result, in multiply-adds: a rough figure, for choosing the number of threads.
  int64_t cost() const;

 private:
  friend class Epilogue;

  EpilogueForm form_;
  Arrays arrays_;
};

/// Where one run of a kernel delivers. The kernel stores its result, with the post-ops applied, and calls `finishBlock`
/// once for each block. Rows count over all axes of the result but that of the columns, in row-major order.
struct Destination {
  bool hasLoop() const { return loop != nullptr; }
  /// `thread` is that of `parallelFor`.
  void finishBlock(Interval rows, Interval columns, int thread) const {
    if (hasLoop()) runLoop(rows, columns, thread);
  }
  /// For a kernel that completes no block of the result before the end: it writes there, and then calls `finishAll`.
  Destination withoutLoop() const { return {.result = result, .postOps = postOps}; }
  void finishAll(int64_t rows, int64_t columns, int threads) const;
  void runLoop(Interval rows, Interval columns, int thread) const;
  /// `Real` is the type of the result.
  template <class Real>
  Real* resultAs() const {
    return static_cast<Real*>(result);
  }

  void* result = nullptr;
  /// Whether only the loop reads the result, so that a block's memory is free once it is finished.
  bool isResultScratch = false;
  /// For a GEMM that computes only some of the columns, as for one group of a convolution.
  int64_t firstColumn = 0;
  PostOps postOps;
  const jit::BlockLoop* loop = nullptr;
  std::byte* const* loopInputs = nullptr;
  std::byte* const* loopOutputs = nullptr;
  std::byte* loopScratch = nullptr;
};

/// An epilogue that is compiled for one kernel. It allocates the kernel's result, and emits the step.
class Epilogue {
 public:
  /// `result` is a packed layout with contiguous columns. The kernel applies the first `postOpCount` post-ops.
  /// `dtype`, f32 or f64, is that of the result and of the post-ops' operands.
  Epilogue(FragmentBuilder& builder, const EpilogueOps& ops, size_t postOpCount, const Layout& result,
           DType dtype = DType::f32);
  /// The kernel applies all post-ops.
  Epilogue(FragmentBuilder& builder, const EpilogueOps& ops, const Layout& result, DType dtype = DType::f32)
      : Epilogue(builder, ops, ops.postOps().size(), result, dtype) {}

  /// Makes a launch of `run(inputs, destination, scratch)`, which gets the kernel's own inputs and scratch memory.
  Launch launchOf(auto run) const {
    return [code = code_, run = std::move(run)](std::span<std::byte* const> operands, std::byte* scratch) {
      run(operands.subspan(code->inputCount), code->bind(operands, scratch), scratch + code->scratchBytes);
    };
  }

  /// Emits a kernel with such a launch. Returns the results of the fused node or, without ops, that of the anchor.
  Arrays emit(Kernel kernel, const Arrays& inputs) const;

 private:
  /// A step's operands are the epilogue's inputs, the kernel's own inputs, and the outputs.
  struct Code {
    Destination bind(std::span<std::byte* const> operands, std::byte* scratch) const;

    std::vector<PostOp> postOps;
    std::shared_ptr<const jit::BlockLoop> loop;
    size_t inputCount = 0;
    size_t outputCount = 1;
    /// Which output the kernel writes.
    size_t resultIndex = 0;
    bool isResultScratch = false;
    size_t scratchBytes = 0;
  };

  Array operandOfPostOp(const EpilogueOps& ops, size_t index, const Layout& result) const;
  void addLoop(const EpilogueOps& ops, ValueId stored, const Layout& result, Code& code);

  FragmentBuilder* builder_;
  DType dtype_;
  Arrays inputs_;
  Arrays outputs_;
  Arrays results_;
  std::shared_ptr<const Code> code_;
};

}  // namespace dodiff
