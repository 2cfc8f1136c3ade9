// Ops that normalize each row, built from the basic ops and fused like any others, against oneDNN's kernels for them.

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.hpp>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

constexpr float kEpsilon = 1e-5F;
constexpr auto kTraining = dnnl::prop_kind::forward_training;
const auto kAffine = dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc matrix(const Sizes& sizes) { return {sizes, dnnl::memory::data_type::f32, {sizes[1], 1}}; }

/// Runs a primitive on arguments that are filled with harmless numbers.
Action primitiveCall(const dnnl::primitive_desc& descriptor, const std::vector<int>& arguments) {
  std::unordered_map<int, dnnl::memory> memories;
  for (const int argument : arguments) {
    const dnnl::memory memory(descriptor.query_md(dnnl::query::exec_arg_md, argument), engine());
    const Tensor values = init::uniform(0.5, 1.5)(memory.get_desc().get_dims(), argument).castTo(DType::f32);
    std::ranges::copy(values.bytes(), static_cast<std::byte*>(memory.get_data_handle()));
    memories.emplace(argument, memory);
  }
  return [memories, primitive = dnnl::primitive(descriptor), stream = dnnl::stream(engine())] {
    primitive.execute(stream, memories);
  };
}

struct Rows {
  explicit Rows(const Sizes& shape) : sizes(shape), x(input("x", shape)) {}

  SDVariable input(const std::string& name, const Sizes& shape) { return randomInput(sd, feeds, name, shape); }

  void raceWith(const Action& peer, const VariableList& outputs) const {
    Call call(sd, outputs, feeds);
    const std::vector<Timing> timings = race({std::ref(call), peer});
    report(fmt::format("{} rows of {}", sizes[0], sizes[1]), timings[0]);
    report("  over oneDNN", timings[0].median / timings[1].median);
    call.showProfile();
  }

  Sizes sizes;
  SameDiff sd;
  TensorMap feeds;
  SDVariable x;
};

dnnl::softmax_forward::primitive_desc softmaxOf(const Sizes& sizes) {
  return {engine(), kTraining, dnnl::algorithm::softmax_accurate, matrix(sizes), matrix(sizes), 1};
}

dnnl::layer_normalization_forward::primitive_desc layerNormOf(const Sizes& sizes) {
  return {engine(), kTraining, matrix(sizes), matrix(sizes), kEpsilon, kAffine};
}

SDVariable rowMeans(const SDVariable& x) { return mean(x, {1}, KeepDims::yes); }

const std::vector<Sizes> kSoftmaxSizes = {{32, 10}, {2048, 64}, {1536, 128}, {2364, 197}, {6144, 512}, {64, 50257}};
const std::vector<Sizes> kNormSizes = {{128, 384}, {512, 256}, {197, 768}, {3136, 96}, {4096, 1024}};

const Benchmark kSoftmax("rows-softmax", [] {
  for (const Sizes& sizes : kSoftmaxSizes) {
    const Rows rows(sizes);
    rows.raceWith(primitiveCall(softmaxOf(sizes), {DNNL_ARG_SRC, DNNL_ARG_DST}), {nn::softmax(rows.x)});
  }
});

const Benchmark kLayerNorm("rows-layer-norm", [] {
  for (const Sizes& sizes : kNormSizes) {
    Rows rows(sizes);
    const SDVariable centered = rows.x - rowMeans(rows.x);
    const SDVariable normal = centered * rsqrt(rowMeans(square(centered)) + kEpsilon);
    rows.raceWith(primitiveCall(layerNormOf(sizes), {DNNL_ARG_SRC, DNNL_ARG_DST, DNNL_ARG_SCALE, DNNL_ARG_SHIFT,
                                                     DNNL_ARG_MEAN, DNNL_ARG_VARIANCE}),
                  {normal * rows.input("gain", {sizes[1]}) + rows.input("bias", {sizes[1]})});
  }
});

const Benchmark kLayerNormGradient("rows-layer-norm-gradient", [] {
  for (const Sizes& sizes : kNormSizes) {
    Rows rows(sizes);
    const SDVariable g = rows.input("g", sizes);
    const SDVariable scale = rows.input("scale", {sizes[0], 1});
    const SDVariable normal = (rows.x - rows.input("mean", {sizes[0], 1})) * scale;
    const SDVariable h = g * rows.input("gain", {sizes[1]});
    const dnnl::layer_normalization_backward::primitive_desc peer(engine(), dnnl::prop_kind::backward, matrix(sizes),
                                                                  matrix(sizes), matrix(sizes), kEpsilon, kAffine,
                                                                  layerNormOf(sizes));
    rows.raceWith(primitiveCall(peer, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_SCALE, DNNL_ARG_MEAN,
                                       DNNL_ARG_VARIANCE, DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_SCALE, DNNL_ARG_DIFF_SHIFT}),
                  {(h - rowMeans(h) - normal * rowMeans(h * normal)) * scale, sum(g * normal, {0}), sum(g, {0})});
  }
});

}  // namespace
}  // namespace dodiff::bench
