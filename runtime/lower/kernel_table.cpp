#include "runtime/lower/kernel_table.h"

#include <algorithm>

#include "ops/control_flow/ops.h"
#include "ops/image/resize.h"
#include "ops/image/weighted_gather.h"
#include "ops/nn/block_mmul.h"
#include "ops/nn/convolution.h"
#include "ops/nn/integer_products.h"
#include "ops/nn/pooling.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"
#include "ops/tensor/slicing.h"
#include "passes/fusion/fuse_attention.h"
#include "passes/fusion/tiled_attention.h"
#include "passes/specialize/narrow_weights.h"
#include "passes/specialize/quantized_products.h"
#include "passes/specialize/transposed_weights.h"
#include "runtime/cpu/attention/attention.h"
#include "runtime/cpu/conv/col2im.h"
#include "runtime/cpu/conv/convolution.h"
#include "runtime/cpu/conv/depthwise.h"
#include "runtime/cpu/conv/implicit_gemm.h"
#include "runtime/cpu/conv/winograd.h"
#include "runtime/cpu/gemm/matmul.h"
#include "runtime/cpu/quantized/block_matmul.h"
#include "runtime/cpu/quantized/integer_gemm.h"
#include "runtime/cpu/window/pooling.h"
#include "runtime/lower/concat.h"
#include "runtime/lower/decomposed.h"
#include "runtime/lower/in_place.h"
#include "runtime/lower/indexing.h"
#include "runtime/lower/own_or_onednn.h"
#include "runtime/lower/pad.h"
#include "runtime/lower/resample.h"
#include "runtime/lower/scan.h"
#include "runtime/onednn/bf16.h"
#include "runtime/onednn/convolution.h"
#include "runtime/onednn/matmul.h"

namespace dodiff {
namespace {

using Library = KernelDef::Library;
using Takes = KernelDef::Takes;

constexpr std::string_view kChosenBySize = "chosen by size";

bool suitsOneDnn(const BoundNode& node, const CompileOptions& /*options*/) {
  return onednn::hasFastConvolution(node, DType::f32);
}

bool suitsBf16(const BoundNode& node, const CompileOptions& options) {
  return onednn::multipliesInBf16(options) && gainsFromBf16(node) &&
         (node.node().is(kMmul) || onednn::hasFastConvolution(node, DType::bf16));
}

bool isStridedDeconv(const BoundNode& node, const Convolution& sizes) {
  return node.node().is(kDeconv) &&
         std::ranges::any_of(sizes.window, [](const Slide& slide) { return slide.stride > 1; });
}

/// Some kernels of ours are slower than oneDNN's, and run only what that cannot.
bool isLeftByOneDnn(const BoundNode& node, const CompileOptions& options) {
  return node.dtype() != DType::f32 || !suitsOneDnn(node, options);
}

/// Each group is a GEMM of its own, which takes this many columns to fill a vector.
constexpr int64_t kLeastInGroup = 8;

bool suitsGroups(const BoundNode& node, const CompileOptions& options) {
  const Convolution sizes = Convolution::of(node);
  return sizes.groups == 1 || (node.node().is(kDeconv) ? sizes.channels : sizes.filters) >= kLeastInGroup ||
         isLeftByOneDnn(node, options);
}

bool suitsImplicitGemm(const BoundNode& node, const CompileOptions& options) {
  const Convolution sizes = Convolution::of(node);
  return !isStridedDeconv(node, sizes) && suitsGroups(node, options) && cpu::hasModestPadding(sizes.window);
}

bool isDepthwise(const Convolution& sizes) { return sizes.groups > 1 && sizes.channels == 1 && sizes.filters == 1; }

bool suitsDepthwise(const BoundNode& node, const CompileOptions& options) {
  const Convolution sizes = Convolution::of(node);
  const bool hasMultiplier = node.node().is(kConv) && sizes.groups > 1 && sizes.channels == 1 && sizes.filters > 1;
  if (hasMultiplier) return sizes.filters < kLeastInGroup && isLeftByOneDnn(node, options);
  return (isDepthwise(sizes) || cpu::isStencil(sizes)) && !isStridedDeconv(node, sizes);
}

bool suitsDepthwiseWeights(const BoundNode& node, const CompileOptions& /*options*/) {
  return isDepthwise(Convolution::of(node));
}

bool suitsDepthwiseBackward(const BoundNode& node, const CompileOptions& options) {
  return isDepthwise(Convolution::of(node)) && isLeftByOneDnn(node, options);
}

template <cpu::Winograd method>
bool suitsWinograd(const BoundNode& node, const CompileOptions& options) {
  const bool isAllowed = method == cpu::Winograd::f2x2 || options.largeWinogradTiles;
  return isAllowed && !node.attr<bool>("exact") && cpu::suitsWinograd(method, Convolution::of(node));
}

bool always(const BoundNode& /*node*/) { return true; }

/// Of our kernels for one op, the better come first.
std::vector<KernelDef> makeTable() {
  constexpr auto kOwn = Library::own;
  constexpr auto kOneDnn = Library::oneDnn;
  constexpr auto kInBf16 = Library::oneDnnInBf16;
  constexpr auto kF32 = Takes::nonEmptyF32;
  constexpr auto kReal = Takes::nonEmptyF32OrF64;
  constexpr auto kAny = Takes::anyOperands;
  constexpr auto kSuitsWinograd2x2 = suitsWinograd<cpu::Winograd::f2x2>;
  constexpr auto kSuitsWinograd4x4 = suitsWinograd<cpu::Winograd::f4x4>;
  std::vector<KernelDef> table = {
      {&kMmul, "oneDNN matmul", kF32, nullptr, nullptr, onednn::lowerMatmul<DType::f32>, kOneDnn},
      {&kMmul, "bf16 matmul", kF32, suitsBf16, nullptr, onednn::lowerMatmul<DType::bf16>, kInBf16},
      {&kMmul, "GEMM", kReal, nullptr, nullptr, cpu::lowerMatmul, kOwn, gemmBeatsOneDnn},
      {&wideningMmul(), "widening GEMM", kF32, nullptr, nullptr, cpu::lowerMatmul},
      {&packedMmul(), "GEMM", kF32, nullptr, nullptr, cpu::lowerPackedMatmul},
      {&wideningConv(), "implicit GEMM", kF32, suitsImplicitGemm, nullptr, cpu::lowerImplicitGemm},
      {&kConvWeights, "oneDNN convolution", kF32, suitsOneDnn, onednn::lowerConvWeights<DType::f32>, nullptr, kOneDnn},
      {&kConvWeights, "bf16 convolution", kF32, suitsBf16, onednn::lowerConvWeights<DType::bf16>, nullptr, kInBf16},
      {&kConvWeights, "Winograd 4x4", kF32, kSuitsWinograd4x4, cpu::lowerWinograd4x4Weights, nullptr, kOwn, always},
      {&kConvWeights, "depthwise", kReal, suitsDepthwiseWeights, cpu::lowerDepthwiseBackwardWeights, nullptr, kOwn,
       depthwiseBeatsOneDnn},
      {&kConvWeights, "implicit GEMM", kReal, suitsImplicitGemm, cpu::lowerImplicitGemmWeights, nullptr, kOwn,
       implicitGemmBeatsOneDnn},
      {&kMaxPool, "pooling", kReal, nullptr, cpu::lowerMaxPool},
      {&kMaxPool, "pooling", Takes::nonEmptyBytes, nullptr, cpu::lowerMaxPoolOfBytes},
      {&kMaxPoolBackward, "pooling", kReal, nullptr, cpu::lowerMaxPoolBackward},
      {&kAvgPool, "pooling", kReal, nullptr, cpu::lowerAvgPool},
      {&kAvgPoolBackward, "pooling", kReal, nullptr, cpu::lowerAvgPoolBackward},
      {&fusedAttention(), "flash attention", kAny, nullptr, cpu::lowerAttention},
      {&tiledAttention(), "blockwise attention", kAny, nullptr, cpu::lowerTiledAttention},
      {&kScan, "scan", kAny, nullptr, lowerScan},
      {&kLoop, "scan", kAny, nullptr, lowerScan},
      {&kConcat, "copy", kAny, nullptr, lowerConcat},
      {&kPad, "pad", kAny, nullptr, lowerPad},
      {&kAddToSlice, "in place", kAny, nullptr, lowerInPlace},
      {&kResample, "resample", kAny, nullptr, lowerResample},
      {&kResize, "resample", kAny, nullptr, lowerDecomposed},
      {&kUnresize, "resample", kAny, nullptr, lowerDecomposed},
  };
  for (const OpDef* op : {&kConv, &kDeconv}) {
    table.insert(table.end(),
                 {{op, "oneDNN convolution", kF32, suitsOneDnn, nullptr, onednn::lowerConvolution<DType::f32>, kOneDnn},
                  {op, "bf16 convolution", kF32, suitsBf16, nullptr, onednn::lowerConvolution<DType::bf16>, kInBf16},
                  {op, "Winograd 4x4", kF32, kSuitsWinograd4x4, nullptr, cpu::lowerWinograd4x4, kOwn, always},
                  {op, "Winograd 2x2", kF32, kSuitsWinograd2x2, nullptr, cpu::lowerWinograd2x2, kOwn, always},
                  {op, "depthwise", kReal, suitsDepthwise, nullptr, cpu::lowerDepthwise, kOwn, always},
                  {op, "implicit GEMM", kReal, suitsImplicitGemm, nullptr, cpu::lowerImplicitGemm, kOwn,
                   implicitGemmBeatsOneDnn}});
  }
  table.push_back(
      {&kDeconv, "strided depthwise", kReal, suitsDepthwiseBackward, nullptr, cpu::lowerDepthwiseBackwardData});
  table.push_back({&kDeconv, "GEMM and col2im", kReal, suitsGroups, nullptr, cpu::lowerCol2im});
  const auto addQuantized = [&](const OpDef& op, std::string_view name, auto lower, auto suits) {
    table.push_back({.op = &op, .name = name, .takes = kAny, .lowerWithEpilogue = lower, .keepsWhole = suits});
  };
  addQuantized(kIntegerMmul, "integer GEMM", cpu::lowerIntegerMatmul, cpu::suitsIntegerGemm);
  addQuantized(transposedIntegerMmul(), "integer GEMM", cpu::lowerTransposedIntegerMatmul,
               [](const Graph&, const Node&) { return true; });
  addQuantized(kIntegerConv, "integer GEMM", cpu::lowerIntegerConv, cpu::suitsIntegerGemm);
  addQuantized(kBlockMmul, "block GEMM", cpu::lowerBlockMatmul, cpu::suitsBlockMatmul);
  for (const OpDef* op : {&kGather, &kGatherElements, &kGatherNd})
    table.push_back({op, "gather rows", kAny, nullptr, lowerGather});
  for (const OpDef* op : {&kScatter, &kScatterElements, &kScatterNd})
    table.push_back({op, "scatter rows", kAny, nullptr, lowerScatter});
  return table;
}

const KernelDef* findKernel(const Node& node, const auto& test) {
  static const std::vector<KernelDef> table = makeTable();
  const auto found =
      std::ranges::find_if(table, [&](const KernelDef& kernel) { return node.is(*kernel.op) && test(kernel); });
  return found == table.end() ? nullptr : &*found;
}

const KernelDef* firstKernel(const Node& node) {
  return findKernel(node, [](const KernelDef&) { return true; });
}

/// For the type of operand 0.
bool takesType(const KernelDef& kernel, DType dtype) {
  if (kernel.takes == Takes::nonEmptyBytes) return dtype == DType::i8 || dtype == DType::u8;
  if (kernel.takes == Takes::nonEmptyF32OrF64 && dtype == DType::f64) return true;
  return kernel.takes == Takes::anyOperands || dtype == DType::f32;
}

bool takesOperands(const KernelDef& kernel, const BoundNode& node) {
  if (kernel.takes == Takes::anyOperands) return true;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    if (node.role(i) != Role::shape && elementCount(node.shape(i)) == 0) return false;
  }
  return takesType(kernel, node.dtype()) && elementCount(node.resultSizes()) > 0;
}

const KernelDef* chooseKernel(const BoundNode& node, const CompileOptions& options, Kernels side) {
  const auto firstOf = [&](Library library) {
    return findKernel(node.node(), [&](const KernelDef& kernel) {
      return kernel.library == library && takesOperands(kernel, node) &&
             (kernel.canRun == nullptr || kernel.canRun(node, options));
    });
  };
  const KernelDef* inBf16 = options.kernels == Kernels::own ? nullptr : firstOf(Library::oneDnnInBf16);
  if (inBf16 != nullptr) return inBf16;
  const KernelDef* own = firstOf(Library::own);
  if (own != nullptr && side == Kernels::own) return own;
  if (own != nullptr && side == Kernels::automatic && own->beatsOneDnn != nullptr && own->beatsOneDnn(node)) return own;
  const KernelDef* oneDnn = firstOf(Library::oneDnn);
  return oneDnn != nullptr ? oneDnn : own;
}

Kernels sideForFreeSizes(const CompileOptions& options) {
  return options.kernels == Kernels::oneDnn ? Kernels::oneDnn : Kernels::own;
}

/// The rules for the choice come from races on x86. On NEON, oneDNN by itself has only a reference GEMM.
Kernels sideForFixedSizes(const CompileOptions& options) {
#ifdef __x86_64__
  return options.kernels;
#else
  return sideForFreeSizes(options);
#endif
}

}  // namespace

std::string_view selectKernel(const Graph& graph, const Node& node, const CompileOptions& options) {
  const auto fits = [&](const KernelDef& kernel) { return takesType(kernel, graph.type(node.inputs[0]).dtype); };
  const KernelDef* any = findKernel(node, fits);
  if (any == nullptr) return "";
  if (!hasFreeSizes(graph, node)) {
    const KernelDef* chosen = chooseKernel(BoundNode(graph, node), options, sideForFixedSizes(options));
    return chosen != nullptr ? chosen->name : "";
  }
  if (onednn::multipliesInBf16(options) && any->library == Library::oneDnn) return kChosenBySize;
  const Library side = sideForFreeSizes(options) == Kernels::own ? Library::own : Library::oneDnn;
  const KernelDef* first =
      findKernel(node, [&](const KernelDef& kernel) { return kernel.library == side && fits(kernel); });
  if (first == nullptr) first = any;
  return first->canRun == nullptr ? first->name : kChosenBySize;
}

const KernelDef* kernelOf(const BoundNode& node, const CompileOptions& options) {
  const std::string_view name = node.node().kernel;
  if (name == kChosenBySize) return chooseKernel(node, options, sideForFreeSizes(options));
  return findKernel(node.node(),
                    [&](const KernelDef& kernel) { return kernel.name == name && takesOperands(kernel, node); });
}

bool takesEpilogue(const Graph& graph, const Node& node) {
  return !node.kernel.empty() && firstKernel(node)->lowerWithEpilogue != nullptr &&
         isFloat(graph.type(node.outputs[0]).dtype);
}

bool hasKernel(const Graph& graph, const Node& node) {
  const KernelDef* kernel = firstKernel(node);
  return kernel != nullptr && kernel->keepsWhole(graph, node);
}

size_t columnAxisOf(const Graph& graph, const Node& anchor) {
  const bool givesImage =
      anchor.is(kConv) || anchor.is(kDeconv) || anchor.is(kIntegerConv) || anchor.is(wideningConv());
  return givesImage ? 1 : graph.type(anchor.outputs[0]).shape->size() - 1;
}

}  // namespace dodiff
