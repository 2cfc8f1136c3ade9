// The ops of the domain com.microsoft that ONNX Runtime's optimizers write into transformers and diffusion models,
// apart from attention.

#include <algorithm>

#include <dodiff/activations.h>
#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/matmul.h>
#include <dodiff/norms.h>
#include <dodiff/slicing.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/onnx/translators/cnn.h"
#include "ops/formats/onnx/translators/translators.h"
#include "ops/support/family.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

constexpr double kDefaultEpsilon = 1e-12;

SDVariable fusedMatMul(const ForeignNode& n) {
  const auto factor = [&](SDVariable x, std::string_view batchFlag, std::string_view flag) {
    if (n.flag(batchFlag) && x.rank() > 2) {
      // The first axis holds the rows.
      Sizes axes = axisRange(0, x.rank());
      std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
      x = permute(x, axes);
    }
    return n.flag(flag) && x.rank() > 1 ? matrixTranspose(x) : x;
  };
  return mmul(factor(n[0], "transBatchA", "transA"), factor(n[1], "transBatchB", "transB")) * n.real("alpha", 1);
}

Variables fusedGemm(const ForeignNode& n) {
  const Variables product = (*translators().find("Gemm"))(n);
  ForeignAttributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (n.has("activation_" + name)) attributes[name] = n.attr<double>("activation_" + name);
  }
  if (!n.has("activation")) return product;
  const Translator* activation = translators().find(n.attr<std::string>("activation"));
  if (activation == nullptr) fail("its activation {:?} is not supported", n.attr<std::string>("activation"));
  constexpr int64_t kOpset = 13;
  return (*activation)({n.graph(), kOpset, product, {true}, attributes});
}

// The second and third results of these two are for training alone, and ONNX Runtime does not compute them either.
Variables skipLayerNorm(const ForeignNode& n) {
  const SDVariable total = plusOptional(n[0], n.optional(4)) + n[1];
  return {nn::layerNorm(total, n[2], n.optional(3), {-1}, n.real("epsilon", kDefaultEpsilon)), {}, {}, total};
}

Variables skipRmsNorm(const ForeignNode& n) {
  const SDVariable total = plusOptional(n[0], n.optional(3)) + n[1];
  return {nn::rmsNorm(total, n[2], {-1}, n.real("epsilon", kDefaultEpsilon)), {}, {}, total};
}

Variables embedLayerNorm(const ForeignNode& n) {
  SDVariable total = gather(n[2], n[0]) + gather(n[3], n.hasInput(8) ? n[8] : range(sizeAt(n[0], 1)));
  if (n.hasInput(1)) total += gather(n[4], n[1]);
  const SDVariable lengths = sum(n.hasInput(7) ? n[7] : zerosLike(n[0]), {1});
  return {nn::layerNorm(total, n[5], n[6], {-1}, n.real("epsilon", kDefaultEpsilon)), lengths, total};
}

/// Applies a builder for images with their channels first to x, whose channels are last.
SDVariable onChannelsLast(const SDVariable& x, const std::function<SDVariable(const SDVariable&)>& builder) {
  if (x.rank() < 2) fail("{} is not [batch, ..., channels]", typeOf(x));
  return idioms::onImage(x, x.getShape().size(), idioms::Channels::last, builder);
}

/// The weights too have their channels last.
SDVariable nhwcConv(const ForeignNode& n) {
  expectShape("the weights", n[1], unknownShape(4), "[filters, height, width, channels]");
  const SDVariable weights = permute(n[1], {0, 3, 1, 2});
  return onChannelsLast(
      n[0], [&](const SDVariable& x) { return cnn::conv(x, weights, n.optional(2), convConfigOf(n, weights)); });
}

SDVariable groupNormWithSwish(const ForeignNode& n) {
  const auto normalize = [&](const SDVariable& x) {
    const DType dtype = x.dataType();
    return nn::groupNorm(x, castTo(n[1], dtype), castTo(n[2], dtype), n.attr<int64_t>("groups"),
                         n.real("epsilon", 1e-5));
  };
  const SDVariable y = n.flag("channels_last", true) ? onChannelsLast(n[0], normalize) : normalize(n[0]);
  return n.flag("activation") ? nn::swish(y, 1) : y;
}

SDVariable biasSplitGelu(const ForeignNode& n) {
  const Variables halves = split(n[0] + n[1], 2, -1);
  return halves[0] * nn::gelu(halves[1]);
}

}  // namespace

void addContrib(Translators& table) {
  const auto add = [&](const std::string& name, const std::string& op, const Translator& translator) {
    table.add("com.microsoft." + name, op, translator);
  };
  add("Gelu", "gelu", nn::gelu);
  add("BiasGelu", "gelu", [](const ForeignNode& n) { return nn::gelu(n[0] + n[1]); });
  add("FastGelu", "", [](const ForeignNode& n) { return nn::tanhGelu(plusOptional(n[0], n.optional(1))); });
  add("QuickGelu", "", [](const ForeignNode& n) { return nn::swish(n[0], n.real("alpha", 1.702)); });
  add("FusedMatMul", "mmul", fusedMatMul);
  add("FusedGemm", "mmul", fusedGemm);
  add("SkipLayerNormalization", "", skipLayerNorm);
  add("SkipSimplifiedLayerNormalization", "", skipRmsNorm);
  add("EmbedLayerNormalization", "", embedLayerNorm);
  add("BiasAdd", "add", [](const ForeignNode& n) { return n[0] + n[1] + n[2]; });
  add("BiasSplitGelu", "gelu", biasSplitGelu);
  add("GroupNorm", "standardize", groupNormWithSwish);
  add("NhwcConv", "conv", nhwcConv);
}

}  // namespace dodiff::onnx_ops
