#pragma once

// What all kernels on oneDNN share. Each primitive is created and run for one thread, on a block of the work, so that
// oneDNN never starts an OpenMP team. A primitive gives wrong results on fewer threads than it was created for.

#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "runtime/epilogue/epilogue.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::onednn {

using Descriptor = dnnl::memory::desc;

/// oneDNN asks OpenMP for the number of threads, both when it creates a primitive and when it runs one. While this
/// lives, the answer is 1.
class OneThread {
 public:
  OneThread();
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread();

 private:
  int saved_;
};

const dnnl::engine& engine();

/// For f32 or bf16.
dnnl::memory::data_type typeFor(DType dtype);

/// Describes an array without negative strides. Null if oneDNN does not accept the strides.
Descriptor describe(const Layout& layout, DType dtype = DType::f32);

/// The room, in floats, that an array takes in a layout that a primitive asked for.
int64_t floatsOf(const Descriptor& descriptor);

/// What every primitive starts from: scratch memory comes from the arena, so that runs can overlap.
dnnl::primitive_attr baseAttributes();

/// False if oneDNN has only its reference code for the primitive, or none.
bool isFast(const dnnl::primitive_desc_base& descriptor);

/// The most floats in a block of results that the epilogue's loop is to find in the cache.
int64_t floatsInBlock();

/// One call of a primitive. All offsets count elements.
struct Block {
  /// Which of the step's own inputs, and where in it.
  struct Input {
    size_t index;
    int64_t offset;
  };

  size_t primitive;
  std::array<Input, 2> inputs;
  int64_t resultOffset;
  /// What it computes, as `Destination` counts it.
  Interval rows;
  Interval columns;
};

/// The calls that make up one step. Each chunk is a list of blocks that one thread runs in turn.
struct Work {
  /// Which of the primitive's arguments a block's inputs and its result are, such as DNNL_ARG_SRC.
  std::vector<int> inputArgs;
  int resultArg;
  /// The same for each post-op's operand.
  std::vector<int> postOpArgs;
  std::vector<dnnl::primitive_desc_base> primitives;
  std::vector<std::vector<Block>> chunks;
  /// As in `Kernel`.
  double flops = 0;
  std::function<std::string()> signature;
  Launch unpack;
};

/// Creates the primitives, and emits the step that calls them on `inputs`. Returns what `epilogue.emit` does.
Arrays emit(FragmentBuilder& builder, Work work, const Arrays& inputs, const Epilogue& epilogue);
/// The same without an epilogue, into a new array of that layout.
Array emit(FragmentBuilder& builder, Work work, const Arrays& inputs, const Layout& result);

/// Returns `lower()`. An exception of oneDNN's leaves it as an `Error`.
Arrays translatingErrors(const std::function<Arrays()>& lower);

}  // namespace dodiff::onednn
