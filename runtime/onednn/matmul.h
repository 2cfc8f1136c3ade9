#pragma once

#include "runtime/epilogue/epilogue.h"
#include "runtime/kernel_support/lower_context.h"
#include "runtime/kernel_support/matrices.h"

namespace dodiff::onednn {

/// An f32 `mmul` whose K is not 0, on operands that are rounded to `precision`: f32 or bf16.
template <DType precision>
Arrays lowerMatmul(const LowerContext& c, const EpilogueOps& ops);

/// Emits the GEMM of `a` and `b`, which `problem` describes, into a result of that layout. Each matrix is row-major or
/// column-major. An invariant b is packed once, in a way that serves any M.
Arrays emitGemm(FragmentBuilder& builder, const GemmProblem& problem, const Array& a, const Array& b,
                const Layout& result, const EpilogueOps& ops);

}  // namespace dodiff::onednn
