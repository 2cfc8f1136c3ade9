#include "runtime/lower/kernel_table.h"

#include <algorithm>

#include "ops/control_flow/ops.h"
#include "ops/image/weighted_gather.h"
#include "ops/nn/convolution.h"
#include "ops/nn/pooling.h"
#include "ops/support/known_ops.h"
#include "ops/tensor/gather.h"
#include "ops/tensor/padding.h"
#include "ops/tensor/slicing.h"
#include "passes/fusion/fuse_attention.h"
#include "runtime/cpu/attention/attention.h"
#include "runtime/cpu/conv/convolution.h"
#include "runtime/cpu/conv/winograd.h"
#include "runtime/cpu/gemm/matmul.h"
#include "runtime/cpu/window/pooling.h"
#include "runtime/lower/concat.h"
#include "runtime/lower/in_place.h"
#include "runtime/lower/own_or_onednn.h"
#include "runtime/lower/pad.h"
#include "runtime/lower/resample.h"
#include "runtime/lower/scan.h"
#include "runtime/onednn/convolution.h"
#include "runtime/onednn/matmul.h"

namespace dodiff {
namespace {

using Library = KernelDef::Library;

bool takesF32(const Graph& graph, const Node& node, const CompileOptions& /*options*/) {
  return graph.type(node.inputs[0]).dtype == DType::f32;
}

/// An f32 op on operands that are not empty, so that no sum is empty.
bool isNonEmptyF32(const Graph& graph, const Node& node, const CompileOptions& options) {
  const auto hasElements = [&](ValueId value) { return elementCount(graph.type(value).sizes()) > 0; };
  return takesF32(graph, node, options) && std::ranges::all_of(node.inputs, hasElements) &&
         hasElements(node.outputs[0]);
}

bool suitsOneDnn(const Graph& graph, const Node& node, const CompileOptions& options) {
  return isNonEmptyF32(graph, node, options) && onednn::hasFastConvolution(graph, node);
}

/// The sizes, if our convolutions can take the node at all. They have no strided backward-data pass.
std::optional<Convolution> ownConvolution(const Graph& graph, const Node& node, const CompileOptions& options) {
  if (!isNonEmptyF32(graph, node, options)) return std::nullopt;
  const Convolution sizes = Convolution::of(graph, node);
  const bool isStrided = std::ranges::any_of(sizes.window, [](const Slide& slide) { return slide.stride > 1; });
  return node.is(kDeconv) && isStrided ? std::nullopt : std::optional(sizes);
}

bool suitsImplicitGemm(const Graph& graph, const Node& node, const CompileOptions& options) {
  const std::optional<Convolution> sizes = ownConvolution(graph, node, options);
  return sizes && sizes->groups == 1;
}

bool suitsDepthwise(const Graph& graph, const Node& node, const CompileOptions& options) {
  const std::optional<Convolution> sizes = ownConvolution(graph, node, options);
  return sizes && sizes->groups > 1 && sizes->channels == 1 && sizes->filters == 1;
}

template <cpu::Winograd method>
bool suitsWinograd(const Graph& graph, const Node& node, const CompileOptions& options) {
  const bool isAllowed = method == cpu::Winograd::f2x2 || options.largeWinogradTiles;
  const std::optional<Convolution> sizes = ownConvolution(graph, node, options);
  return isAllowed && !node.attributes.get<bool>("exact") && sizes && cpu::suitsWinograd(method, *sizes);
}

bool always(const Graph& /*graph*/, const Node& /*node*/) { return true; }

/// Of our kernels for one op, the better come first.
std::vector<KernelDef> makeTable() {
  constexpr auto kOwn = Library::own;
  constexpr auto kOneDnn = Library::oneDnn;
  constexpr auto kSuitsWinograd2x2 = suitsWinograd<cpu::Winograd::f2x2>;
  constexpr auto kSuitsWinograd4x4 = suitsWinograd<cpu::Winograd::f4x4>;
  std::vector<KernelDef> table = {
      {&kMmul, "oneDNN matmul", isNonEmptyF32, nullptr, onednn::lowerMatmul, kOneDnn},
      {&kMmul, "GEMM", isNonEmptyF32, nullptr, cpu::lowerMatmul, kOwn, gemmBeatsOneDnn},

      {&kConvWeights, "oneDNN convolution", suitsOneDnn, onednn::lowerConvWeights, nullptr, kOneDnn},
      {&kConvWeights, "Winograd 4x4", kSuitsWinograd4x4, cpu::lowerWinograd4x4Weights, nullptr, kOwn, always},
      {&kConvWeights, "implicit GEMM", suitsImplicitGemm, cpu::lowerImplicitGemmWeights, nullptr, kOwn,
       implicitGemmBeatsOneDnn},

      {&kMaxPool, "pooling", takesF32, cpu::lowerMaxPool},
      {&kMaxPoolBackward, "pooling", takesF32, cpu::lowerMaxPoolBackward},
      {&kAvgPool, "pooling", takesF32, cpu::lowerAvgPool},
      {&kAvgPoolBackward, "pooling", takesF32, cpu::lowerAvgPoolBackward},
      {&fusedAttention(), "flash attention", nullptr, cpu::lowerAttention},
      {&kScan, "scan", nullptr, lowerScan},
      {&kConcat, "copy", nullptr, lowerConcat},
      {&kPad, "pad", nullptr, lowerPad},
      {&kResample, "resample", nullptr, lowerResample},
  };
  for (const OpDef* op : {&kConv, &kDeconv}) {
    table.insert(table.end(), {{op, "oneDNN convolution", suitsOneDnn, nullptr, onednn::lowerConvolution, kOneDnn},
                               {op, "Winograd 4x4", kSuitsWinograd4x4, nullptr, cpu::lowerWinograd4x4, kOwn, always},
                               {op, "Winograd 2x2", kSuitsWinograd2x2, nullptr, cpu::lowerWinograd2x2, kOwn, always},
                               {op, "implicit GEMM", suitsImplicitGemm, nullptr, cpu::lowerImplicitGemm, kOwn,
                                implicitGemmBeatsOneDnn},
                               {op, "depthwise", suitsDepthwise, nullptr, cpu::lowerDepthwise, kOwn, always}});
  }
  for (const OpDef* op : {&kAddToSlice, &kScatter, &kScatterElements, &kScatterNd}) {
    table.push_back({op, "in place", nullptr, lowerInPlace});
  }
  return table;
}

const std::vector<KernelDef>& kernelTable() {
  static const std::vector<KernelDef> table = makeTable();
  return table;
}

const KernelDef* findKernel(const auto& test) {
  const std::vector<KernelDef>& table = kernelTable();
  const auto found = std::ranges::find_if(table, test);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace

std::string_view selectKernel(const Graph& graph, const Node& node, const CompileOptions& options) {
  const auto firstOf = [&](Library library) {
    return findKernel([&](const KernelDef& kernel) {
      return node.is(*kernel.op) && kernel.library == library &&
             (kernel.canRun == nullptr || kernel.canRun(graph, node, options));
    });
  };
  const KernelDef* own = firstOf(Library::own);
  const bool isAhead = own != nullptr && own->beatsOneDnn != nullptr && own->beatsOneDnn(graph, node);
  const bool prefersOwn = options.kernels == Kernels::own || (options.kernels == Kernels::automatic && isAhead);
  if (own != nullptr && prefersOwn) return own->name;
  if (const KernelDef* oneDnn = firstOf(Library::oneDnn)) return oneDnn->name;
  return own != nullptr ? own->name : "";
}

const KernelDef* kernelOf(const Node& node) {
  return findKernel([&](const KernelDef& kernel) { return node.is(*kernel.op) && kernel.name == node.kernel; });
}

bool hasKernel(const OpDef& op) {
  return findKernel([&](const KernelDef& kernel) { return kernel.op == &op; }) != nullptr;
}

size_t columnAxisOf(const Graph& graph, const Node& anchor) {
  return anchor.is(kMmul) ? graph.type(anchor.outputs[0]).sizes().size() - 1 : 1;
}

}  // namespace dodiff
