#pragma once

// What all kernels on oneDNN share. Each primitive is planned and run for one thread, on a chunk of the work, so that
// oneDNN never starts a team of OpenMP's. It would give wrong results on a team smaller than the one it planned for.

#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "runtime/schedule/builder.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::onednn {

const dnnl::engine& engine();

/// Describes an f32 array without negative strides. An axis along which it is broadcast gets the size 1.
dnnl::memory::desc describe(const Layout& layout);

/// What every primitive starts from: scratch memory comes from the arena, so that runs can overlap.
dnnl::primitive_attr baseAttributes();

/// False if oneDNN has only its reference code for the primitive, or none.
bool isFast(const dnnl::primitive_desc_base& descriptor);

/// All planning of primitives happens within `lower`. Returns its result, or nothing if oneDNN throws, whose errors say
/// no more than that it cannot run the case.
Arrays planPrimitives(const std::function<Arrays()>& lower);

/// The view of a range along one axis.
Array sliced(Array array, size_t axis, Interval range);

/// An operand of a primitive, such as DNNL_ARG_SRC, and the array that it is.
struct Argument {
  int role;
  Array array;
};

/// A primitive that computes part of a result.
struct Chunk {
  dnnl::primitive_desc_base descriptor;
  std::vector<Argument> inputs;
  /// A view of the result.
  Argument output;
};

/// Emits the step that runs the chunks, which together write `result`. `kernel` may have its flops and signature set.
void emit(ScheduleBuilder& builder, const std::vector<Chunk>& chunks, const Array& result, Kernel kernel = {});

/// How many floats an array takes in a form that a primitive asked for.
int64_t floatsOf(const dnnl::memory::desc& form);

/// The chunk that copies `source`, which `from` describes, to `target` in the form `to`.
Chunk reorder(const Array& source, const dnnl::memory::desc& from, const Array& target, const dnnl::memory::desc& to);

/// Copies of an array in the forms that primitives ask for. Only those primitives can read them.
class PackedCopies {
 public:
  PackedCopies(ScheduleBuilder& builder, Array array, dnnl::memory::desc form)
      : builder_(&builder), copies_{{std::move(form), std::move(array)}} {}

  /// Emits the copy, unless it exists.
  Array in(const dnnl::memory::desc& form);

 private:
  ScheduleBuilder* builder_;
  /// The first is the array itself.
  std::vector<std::pair<dnnl::memory::desc, Array>> copies_;
};

}  // namespace dodiff::onednn
