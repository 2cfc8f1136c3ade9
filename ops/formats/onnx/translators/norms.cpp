#include "ops/nn/norms.h"

#include <algorithm>

#include <dodiff/slicing.h>

#include "ops/formats/onnx/translators/translators.h"
#include "ops/nn/batch_norm.h"
#include "ops/support/family.h"
#include "ops/support/known_ops.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

double epsilonOf(const ForeignNode& n) { return n.real("epsilon", 1e-5); }
Axes trailingAxesOf(const ForeignNode& n) { return axesFrom(n[0], n.integer("axis", -1)); }
DType stashTypeOf(const ForeignNode& n) { return typeIn(n, "stash_type", DType::f32); }

/// Input 0 in a type that also holds the `parameters` that follow it: those of halves may be wider.
SDVariable promotedImage(const ForeignNode& n, size_t parameters) {
  DType dtype = n[0].dataType();
  for (size_t i = 1; i <= parameters; ++i) {
    if (n[i].dataType() != dtype) dtype = std::max({dtype, n[i].dataType(), DType::f32});
  }
  return castTo(n[0], dtype);
}

bool isTraining(const ForeignNode& n) {
  if (n.version() >= 14) return n.flag("training_mode");
  if (n.has("is_test")) return !n.flag("is_test");
  return n.wants(1) || n.wants(2) || n.wants(3) || n.wants(4);
}

Variables batchNormalization(const ForeignNode& n) {
  // Old files can give each position statistics of its own, which makes it a channel. A vector has one position.
  const bool isSpatial = n.flag("spatial", true) && (!n[0].hasRank() || n[0].rank() != 1);
  const SDVariable wide = promotedImage(n, 4);
  const SDVariable x = isSpatial ? wide : reshape(wide, concat({sizesOf(wide, 0, 1), toVariable({-1}, wide)}, 0));
  const auto parameter = [&](size_t i) { return castTo(isSpatial ? n[i] : reshape(n[i], {-1}), x.dataType()); };
  const auto like = [&](size_t i, const SDVariable& result) {
    return castTo(isSpatial ? result : reshape(result, shape(n[i])), n[i].dataType());
  };
  const nn::BatchNormConfig config{.epsilon = epsilonOf(n), .momentum = n.real("momentum", 0.9)};
  if (!isTraining(n)) {
    return {like(0, applyOp(kBatchNorm, {x, parameter(1), parameter(2), parameter(3), parameter(4)},
                            {{"epsilon", config.epsilon}, {"momentum", config.momentum}, {"imported", true}}))};
  }

  const Variables trained = applyAll(kTrainingBatchNorm, {x, parameter(1), parameter(2), parameter(3), parameter(4)},
                                     {{"epsilon", config.epsilon}, {"momentum", config.momentum}});
  Variables results = {like(0, trained[0]), like(3, trained[1]), like(4, trained[2])};
  if (n.outputCount() > results.size()) {
    const nn::Normalized batch = nn::batchNormTraining(x, {}, {}, config);
    results.insert(results.end(), {like(3, batch.mean), like(4, batch.variance)});
  }
  results.resize(std::min(results.size(), n.outputCount()));
  return results;
}

Variables layerNormalization(const ForeignNode& n) {
  const nn::Normalized layer = normalized(n[0], n[1], n.optional(2), trailingAxesOf(n), epsilonOf(n));
  Variables results = {layer.output};
  if (n.outputCount() > 1) results.push_back(castTo(layer.mean, stashTypeOf(n)));
  if (n.outputCount() > 2) results.push_back(castTo(rsqrt(layer.variance + epsilonOf(n)), stashTypeOf(n)));
  return results;
}

/// The result has the scale's type. ONNX Runtime's form of the op can also give the factor.
Variables rmsNormalization(const ForeignNode& n) {
  const SDVariable x = promotedImage(n, 1);
  const SDVariable y = nn::rmsNorm(x, castTo(n[1], x.dataType()), trailingAxesOf(n), epsilonOf(n));
  Variables results = {castTo(y, n[1].dataType())};
  if (n.wants(1)) {
    const SDVariable meanSquare = mean(square(widened(x)), trailingAxesOf(n), KeepDims::yes);
    results.push_back(castTo(rsqrt(meanSquare + epsilonOf(n)), stashTypeOf(n)));
  }
  return results;
}

SDVariable groupNormalization(const ForeignNode& n) {
  const auto groups = n.attr<int64_t>("num_groups");
  if (n.version() >= 21) return nn::groupNorm(n[0], n[1], n[2], groups, epsilonOf(n));
  const auto forEachGroup = [&](size_t i) { return reshape(n[i], {groups, 1, 1}); };
  const SDVariable grouped = inGroups(n[0], groups);
  return reshape(nn::layerNorm(grouped, forEachGroup(1), forEachGroup(2), {2, 3}, epsilonOf(n)), shape(n[0]));
}

/// Before opset 9 it had two flags in place of `axes`.
SDVariable meanVarianceNormalization(const ForeignNode& n) {
  constexpr double kAddedToDeviation = 1e-9;
  const Sizes axes = n.integers("axes", n.flag("across_channels") ? Sizes{0, 1, 2, 3} : Sizes{0, 2, 3});
  constexpr double kEpsilon = kAddedToDeviation * kAddedToDeviation;
  const SDVariable x = widened(n[0]);
  const auto [standardized, center, variance] = normalized(x, {}, {}, axes, kEpsilon);
  if (!n.flag("normalize_variance", true)) return castTo(x - center, n[0].dataType());
  // The two divisors agree for equal elements, where the root alone has no gradient.
  const SDVariable ratio = where(variance == 0, 1, sqrt(variance + kEpsilon) / (sqrt(variance) + kAddedToDeviation));
  return castTo(standardized * ratio, n[0].dataType());
}

}  // namespace

void addNorms(Translators& table) {
  table.add("BatchNormalization", "batch_norm", batchNormalization);
  table.add("LayerNormalization", "standardize", layerNormalization);
  table.add("GroupNormalization", "standardize", groupNormalization);
  table.add("InstanceNormalization", "standardize",
            [](const ForeignNode& n) { return nn::instanceNorm(n[0], n[1], n[2], epsilonOf(n)); });
  table.add("MeanVarianceNormalization", "standardize", meanVarianceNormalization);
  table.add("RMSNormalization", "", rmsNormalization);
  table.add("SimplifiedLayerNormalization", "", rmsNormalization);
  table.add("LpNormalization", "", [](const ForeignNode& n) {
    return nn::lpNormalize(n[0], static_cast<double>(n.integer("p", 2)), {n.integer("axis", -1)});
  });
}

}  // namespace dodiff::onnx_ops
