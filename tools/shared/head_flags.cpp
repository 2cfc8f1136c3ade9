#include "tools/shared/head_flags.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include <fmt/format.h>

#include <dodiff/dodiff.h>

namespace dodiff::tools {
namespace {

/// The axis that the last matmul or convolution has written, followed through what comes after it.
std::optional<int64_t> channelAxisOf(const SDVariable& x) {
  if (x.op() == "conv" || x.op() == "deconv") return 1;
  if (x.op().ends_with("mmul")) return x.rank() - 1;
  if (x.op() == "reshape") return std::nullopt;
  for (const SDVariable& operand : x.operands()) {
    if (operand.getVariableType() != VariableType::array || !operand.hasRank() || operand.rank() != x.rank()) continue;
    const std::optional<int64_t> axis = channelAxisOf(operand);
    if (!axis || x.op() != "permute") return axis;
    const auto order = std::get<Sizes>(x.attributes().at("axes"));
    return std::ranges::find(order, *axis) - order.begin();
  }
  return std::nullopt;
}

SDVariable withAxisLast(const SDVariable& x, int64_t axis) {
  if (axis == x.rank() - 1) return x;
  Sizes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  return permute(x, order);
}

/// `counts` is [batch, positions, 1]. Padding may come first or last, and may hold NaN.
SDVariable pooledWithMask(const std::string& kind, const SDVariable& x, SDVariable counts) {
  if (kind == "max") {
    const SDVariable largest = max(where(counts, x, -std::numeric_limits<double>::infinity()), {1});
    return where(any(counts, {1}), largest, 0);
  }
  const SDVariable ones = castTo(counts, DType::i32);
  if (kind == "first") counts = logicalAnd(counts, cumsum(ones, 1) == 1);
  if (kind == "last") counts = logicalAnd(counts, cumsum(ones, 1) == sum(ones, {1}, KeepDims::yes));
  return sum(where(counts, x, 0), {1}) / maximum(sum(castTo(counts, x.dataType()), {1}), 1);
}

std::string freeName(const SameDiff& model, const std::string& stem, const std::string& ending = "") {
  std::string name = stem;
  for (int number = 2; model.hasVariable(name + ending); ++number) name = stem + std::to_string(number);
  return name;
}

}  // namespace

void HeadFlags::declare(CLI::App& app) {
  app.add_option("--cut", cut_, "Make this value the model's output, and remove what follows it")->type_name("NAME");
  CLI::Option* pool = app.add_option("--pool", pooling_, "Pool the output over its tokens or pixels")
                          ->transform(CLI::IsMember({"mean", "max", "first", "last"}, CLI::ignore_case))
                          ->type_name("KIND");
  app.add_option("--pool-mask", mask_, "The input that is 0 for padding; the default is attention_mask, if it is there")
      ->needs(pool)
      ->type_name("NAME");
  app.add_option("--feature-axis", featureAxis_, "The output's axis of features; the default follows from the graph")
      ->type_name("N");
  app.add_option("--head", headSize_, "Add a linear layer, head/*, with N results")
      ->check(CLI::Range(int64_t{1}, int64_t{INT32_MAX}).description(""))
      ->type_name("N");
}

SDVariable HeadFlags::cut(SameDiff& model) const {
  if (!cut_ && model.outputs().size() != 1)
    throw Error(fmt::format("the model has {} outputs; choose the features with --cut", model.outputs().size()));
  const SDVariable features = cut_ ? model.getVariable(*cut_) : model.outputs()[0];
  // The mask has to stay even if only the pooling reads it.
  const SDVariable mask = pooling_ ? maskFor(model, features) : SDVariable();
  model.setOutputs({features, mask ? mask : features});
  model.setLossVariables({});
  model.removeUnused();
  model.setOutputs({features});
  return features;
}

int64_t HeadFlags::featureAxisOf(const SDVariable& features) const {
  const int64_t rank = features.rank();
  if (!featureAxis_) return rank == 2 ? 1 : channelAxisOf(features).value_or(rank == 3 ? 2 : 1);
  const int64_t axis = *featureAxis_ < 0 ? *featureAxis_ + rank : *featureAxis_;
  if (axis < 1 || axis >= rank)
    throw Error(fmt::format("--feature-axis must be from 1 to {} for {:?}", rank - 1, features.name()));
  return axis;
}

SDVariable HeadFlags::maskFor(const SameDiff& model, const SDVariable& features) const {
  const std::string name = mask_.value_or("attention_mask");
  if (!mask_ && (!model.hasVariable(name) || features.rank() != 3)) return {};
  const SDVariable mask = model.getVariable(name);
  if (features.rank() != 3 || mask.rank() != 2)
    throw Error(fmt::format("the mask {:?} must be [batch, positions], and the features must have three axes", name));
  return mask;
}

SDVariable HeadFlags::pooled(SameDiff& model, const SDVariable& features) const {
  if (features.rank() == 2) throw Error(fmt::format("{:?} has no axis to pool over", model.outputs()[0].name()));
  if (const SDVariable mask = maskFor(model, features))
    return pooledWithMask(*pooling_, features, expandDims(castTo(mask, DType::boolean), {2}));
  Sizes axes(features.rank() - 2);
  std::iota(axes.begin(), axes.end(), 1);
  if (*pooling_ == "mean") return mean(features, axes);
  if (*pooling_ == "max") return max(features, axes);
  if (features.rank() > 3) throw Error(fmt::format("--pool {} needs features with three axes", *pooling_));
  return gather(features, model.constant(Tensor::scalar<int64_t>(*pooling_ == "first" ? 0 : -1)), 1);
}

std::vector<SDVariable> HeadFlags::applyTo(SameDiff& model) const {
  if (!cut_ && !pooling_ && !headSize_) return {};
  const SDVariable output = cut(model);
  if (!pooling_ && !headSize_) return {};
  if (output.rank() < 2 || !isFloat(output.dataType()))
    throw Error(fmt::format("{:?} holds no features for each example; choose them with --cut", output.name()));
  SDVariable x = withAxisLast(output, featureAxisOf(output));
  if (pooling_) x = identity(pooled(model, x)).rename(freeName(model, "pooled"));
  std::vector<SDVariable> head;
  if (headSize_) {
    const Shape sizes = x.getShape();
    if (!sizes.back().isNumber())
      throw Error(fmt::format("the number of features in {:?} is not fixed", output.name()));
    // What a network has pooled itself keeps axes of size 1.
    if (std::all_of(sizes.begin() + 1, sizes.end() - 1, [](const Dim& size) { return size == 1; }))
      x = reshape(x, {-1, sizes.back().number()});
    const std::string scope = freeName(model, "head", "/weight");
    // From zeros, the first steps send no noise into the pretrained layers.
    head = {model.var(scope + "/weight", x.dataType(), {sizes.back().number(), *headSize_}),
            model.var(scope + "/bias", x.dataType(), {*headSize_})};
    x = nn::linear(x, head[0], head[1]).rename(freeName(model, "logits"));
  }
  model.setOutputs({x});
  return head;
}

}  // namespace dodiff::tools
