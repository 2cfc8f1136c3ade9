#pragma once

// What all kernels on oneDNN share.

#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "runtime/kernels/threads.h"
#include "runtime/plan/scheduler.h"

namespace dodiff::onednn {

const dnnl::engine& engine();

/// Describes an f32 array without negative strides. An axis along which it is broadcast gets the size 1.
dnnl::memory::desc describe(const Layout& layout);

/// What every primitive starts from: scratch memory comes from the arena, so that runs can overlap.
dnnl::primitive_attr baseAttributes();

/// False if oneDNN has only its reference code for the primitive, or none.
bool isFast(const dnnl::primitive_desc_base& descriptor);

/// What `lower` returns, or nothing if oneDNN throws. Its errors say no more than that it cannot run the case.
Arrays unlessRefused(const std::function<Arrays()>& lower);

/// An operand of a primitive, such as DNNL_ARG_SRC, and the array that it is.
struct Argument {
  int role;
  Array array;
};

/// Emits the step that runs a primitive, which was planned for that many threads.
void emit(Scheduler& scheduler, const dnnl::primitive_desc_base& descriptor, int threads, double flops,
          const std::vector<Argument>& inputs, const std::vector<Argument>& outputs);

/// Memory in a form that a primitive asked for.
Array allocateFor(Scheduler& scheduler, const dnnl::memory::desc& form);

/// A copy of `array`, which `from` describes, in the form `to` that a primitive asked for. Only that primitive can read
/// it.
Array repack(Scheduler& scheduler, const Array& array, const dnnl::memory::desc& from, const dnnl::memory::desc& to);

}  // namespace dodiff::onednn
