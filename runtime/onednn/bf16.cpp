#include "runtime/onednn/bf16.h"

#include "runtime/onednn/reorder.h"

namespace dodiff::onednn {

bool multipliesInBf16(const CompileOptions& options) {
  constexpr dnnl_cpu_isa_t kNeeded = dnnl_cpu_isa_avx512_core_bf16;
  return options.mixedPrecision && (dnnl_get_effective_cpu_isa() & kNeeded) == kNeeded;
}

Array asOperand(FragmentBuilder& builder, const Array& array, DType to) {
  if (to == DType::f32) return array;
  const Layout dense = Layout::packed(array.sizes(), array.layout.order());
  const Array source = builder.inLayout(array, dense);
  const Layout flat = Layout::rowMajor({elementCount(dense.sizes)});
  Array rounded = reordered(builder, source.with({flat.sizes, flat.strides, source.layout.offset}), describe(flat),
                            describe(flat, to));
  // A backward pass reads the same arrays again.
  builder.shareLastCall();
  rounded.dtype = to;
  return rounded.with(dense);
}

}  // namespace dodiff::onednn
