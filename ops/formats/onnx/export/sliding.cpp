#include "ops/formats/onnx/export/sliding.h"

#include "ops/formats/onnx/export/rows.h"
#include "ops/support/window.h"

namespace dodiff::onnx_export {
namespace {

/// The number of spatial axes. A shape rule has not checked the window if it lacked the rank of one operand.
size_t checkedAxes(const NodeContext& c, int64_t rank) {
  const WindowRule checked(c.attributes(), rank);
  return rank - 2;
}

}  // namespace

Sliding::Sliding(const NodeContext& c, int64_t rank, const SDVariable& kernelSizes, SDVariable imageSizes,
                 SDVariable resultSizes)
    : strides(forEachAxis("strides", c.attr<Sizes>("strides"), checkedAxes(c, rank), 1)),
      dilations(forEachAxis("dilations", c.attr<Sizes>("dilations"), strides.size(), 1)),
      kernel(reshape(kernelSizes, {axes()})),
      image(std::move(imageSizes)),
      results(std::move(resultSizes)) {
  const auto& padding = c.attr<std::string>("padding");
  const Sizes pads = forEachSide(c.attr<Sizes>("pads"), axes());
  const SDVariable steps = toVariable(strides, kernel);
  before = toVariable(partOf(pads, 0, axes()), kernel);
  after = toVariable(partOf(pads, axes()), kernel);

  // What the image has beyond a stride for each result.
  const SDVariable margin = padding == "given" ? span() - steps - before - after : zerosLike(steps);
  if (!image) image = (results * steps) + margin;
  if (!results) {
    const bool roundsUp = std::ranges::count(c.attributes(), Attributes::Entry("ceilMode", true)) > 0;
    const SDVariable overhang = padding != "given" ? steps - 1
                                : roundsUp         ? minimum(steps, span() - after) - 1
                                                   : zerosLike(steps);
    results = (image + (overhang - margin)) / steps;
  }
  if (padding == "given") return;
  const SDVariable total = maximum(reach(), 0);
  before = padding == "same" ? total / 2 : total - (total / 2);
  after = total - before;
}

SDVariable Sliding::span() const { return ((kernel - 1) * toVariable(dilations, kernel)) + 1; }

SDVariable Sliding::reach() const {
  const SDVariable steps = toVariable(strides, kernel);
  return (results * steps) - image + (span() - steps - before);
}

std::optional<Sizes> Sliding::fixedPads() const {
  const Tensor* known = knownValue(concat({before, after}, 0));
  const Sizes pads = known != nullptr ? toVector<int64_t>(*known) : Sizes{-1};
  return std::ranges::min(pads) >= 0 ? std::optional(pads) : std::nullopt;
}

SDVariable Sliding::padded(const SDVariable& x, const Operand& value) const {
  const SDVariable none = toVariable({0, 0}, x);
  return nn::pad(x, concat({none, before}, 0), concat({none, after}, 0), {.value = value});
}

SDVariable Sliding::tapsAlong(int64_t axis) const {
  const SDVariable offsets = iota(component(kernel, axis)) * dilations[axis];
  const SDVariable starts = (iota(component(results, axis)) * strides[axis]) - component(before, axis);
  return beforeOnes(offsets, (2 * axes()) - 1 - axis) + beforeOnes(starts, axes() - 1 - axis);
}

SDVariable Sliding::taps() const {
  SDVariable position;
  SDVariable isInside;
  for (int64_t axis = 0; axis < axes(); ++axis) {
    const SDVariable along = tapsAlong(axis);
    const SDVariable length = component(image, axis);
    const SDVariable fits = (along >= 0) & (along < length);
    position = position ? (position * length) + along : along;
    isInside = isInside ? isInside & fits : fits;
  }
  return where(isInside, position, -1);
}

// In these two, each channel is a row with one more element, where the position -1 leads.

SDVariable Sliding::unfolded(const SDVariable& x, const Operand& padding) const {
  const SDVariable channels = reshape(x, joinSizes({sizeAt(x, 0), sizeAt(x, 1), productOf(image)}));
  return gather(nn::pad(channels, {0, 0, 0}, {0, 0, 1}, {.value = padding}), taps(), 2);
}

SDVariable Sliding::folded(const SDVariable& patches) const {
  const SDVariable planes = sizesOf(patches, 0, 2);
  const SDVariable zeros = fill(joinSizes({planes, productOf(image) + 1}), patches.dataType(), 0);
  const SDVariable sums = scatter(zeros, taps(), patches, 2, ScatterMode::add);
  return reshape(stridedSlice(sums, {0}, {-1}, {1}, {2}), joinSizes({planes, image}));
}

}  // namespace dodiff::onnx_export
