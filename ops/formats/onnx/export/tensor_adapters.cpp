// Earlier forms of the ops that measure, rearrange, index and resize tensors, and of branches.

#include "ops/formats/onnx/export/adapters.h"
#include "ops/formats/onnx/export/schemas.h"

namespace dodiff::onnx_export {
namespace {

void shapeAndSlice(Call& c) {
  if (c.node.attributes.empty()) return;
  const Type whole{DType::i64, Shape{c[0].hasRank() ? Dim(c[0].rank()) : Dim::unknown()}};
  const int64_t start = c.has("start") ? c.attr<int64_t>("start") : 0;
  const int64_t end = c.has("end") ? c.attr<int64_t>("end") : INT64_MAX;
  c.results = {stridedSlice(c.site.emit({whole}, "Shape", c.inputs)[0], {start}, {end}, {1})};
}

/// Rows emit only ranges from 0 in steps of 1.
void rangeAsPositions(Call& c) {
  const SDVariable flags = broadcastTo(constantBeside(c[1], Tensor::scalar(true)), asList(c[1]));
  c.results = {squeeze(c.site.emit({{DType::i64, Shape{1, Dim::unknown()}}}, "NonZero", {flags})[0], {0})};
}

bool isPositive(const Dim& size) { return size.isNumber() && size.number() > 0; }

/// Whether it makes no difference that a 0 in a Reshape's list stands for the operand's size along that axis.
bool zerosAreHarmless(const Call& c, const Shape& to) {
  const Graph& graph = Graph::of(c[1]);
  if (std::ranges::count(graph.value(graph.idOf(c[1])).elements, Dim(-1)) > 0) return true;
  const Shape from = typeOf(c[0]).shape.value_or(Shape{});
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (!isPositive(to[axis]) && (axis >= from.size() || from[axis] != to[axis])) return false;
  }
  return true;
}

/// The axis at which a Flatten gives the same, if there is one.
std::optional<int64_t> flattenedAxis(const Call& c, const Shape& to) {
  if (to.size() != 2 || !c[0].hasRank() || !takesType("Flatten", c.site.opset(), c[0].dataType())) return std::nullopt;
  const Shape from = c[0].getShape();
  for (size_t axis = 0; axis <= from.size(); ++axis) {
    if (elementCount(partOf(from, 0, axis)) == to[0] && elementCount(partOf(from, axis)) == to[1]) return axis;
  }
  return std::nullopt;
}

/// The elements of x along the first of that many axes. If there are none, all the sizes are 0.
SDVariable asColumn(const Site& site, const SDVariable& x, size_t rank) {
  Sizes sizes(rank, 1);
  sizes[0] = -1;
  std::vector<Operand> repeats(rank, castTo(castTo(size(x), DType::boolean), DType::i64));
  repeats[0] = 1;
  return site.emit({{x.dataType(), unknownShape(rank)}}, "Tile", {reshape(x, sizes), joinSizes(repeats)})[0];
}

void withoutAllowZero(Call& c) {
  if (!c.has("allowzero")) return;
  c.drop("allowzero");
  if (!c.outputs[0].shape) return c.refuse("takes no size of 0");
  const Shape to = *c.outputs[0].shape;
  if (zerosAreHarmless(c, to)) return;
  if (const std::optional<int64_t> axis = flattenedAxis(c, to)) {
    c.results = {c.emit("Flatten", {c[0]}, {{"axis", *axis}})};
  } else if (std::ranges::count_if(to, isPositive) + 1 == std::ssize(to)) {
    c.inputs[1] = toVariable(mapped(to, [](const Dim& size) { return isPositive(size) ? size.number() : -1; }), c[0]);
  } else {
    c.inputs[0] = asColumn(c.site, c[0], to.size());
  }
}

void addShapeAdapters(Adapters& table) {
  table.add({"Shape"}, 15, shapeAndSlice);
  table.add({"Range"}, 11, rangeAsPositions);
  table.add({"Reshape"}, 14, withoutAllowZero);
  table.add({"Squeeze", "Unsqueeze"}, 13, listAsAttribute(1, "axes"));
  table.add({"Squeeze", "Unsqueeze", "Concat"}, 11, axesFromStart);
}

/// The items of an input that lists axes, counted from the first. Absent unless they and the rank are known.
std::optional<Sizes> knownAxes(const Call& c, size_t input) {
  const Tensor* axes = knownValue(c[input]);
  if (axes == nullptr) return std::nullopt;
  Sizes items = toVector<int64_t>(*axes);
  for (int64_t& axis : items) {
    if (axis < 0 && !c[0].hasRank()) return std::nullopt;
    if (axis < 0) axis += c[0].rank();
  }
  return items;
}

void sliceAxesFromStart(Call& c) {
  if (const std::optional<Sizes> axes = knownAxes(c, 3)) {
    c.inputs[3] = toVariable(*axes, c[0]);
  } else if (!c.isOlderThan(11)) {
    c.refuse("counts no axes from the end");
  }
}

void withoutUnitSteps(Call& c) {
  const Tensor* steps = knownValue(c[4]);
  if (steps == nullptr || toVector<int64_t>(*steps) != Sizes(steps->size(), 1)) return c.refuse("takes no steps");
  c.inputs.pop_back();
}

void freeSplitAsSlices(Call& c) {
  if (knownValue(c[1]) != nullptr) return;
  SDVariable begin = toVariable({0}, c[0]);
  for (int64_t part = 0; part < std::ssize(c.outputs); ++part) {
    const SDVariable end = begin + stridedSlice(c[1], {part}, {part + 1}, {1});
    c.results.push_back(stridedSlice(c[0], begin, end, {1}, {c.attr<int64_t>("axis")}));
    begin = end;
  }
}

/// The vector `others`, with `items` at these places.
SDVariable withItemsAt(const Sizes& places, const SDVariable& items, const SDVariable& others) {
  const int64_t count = lengthOf(others);
  Sizes picks = axisRange(0, count);
  for (size_t i = 0; i < places.size(); ++i) picks[places[i]] = count + static_cast<int64_t>(i);
  return gather(concat({others, items}, 0), toVariable(picks, items));
}

/// Their places in a list that has the starts of all axes, and then the ends.
Sizes startsAndEnds(const Sizes& axes, int64_t rank) {
  return joined(axes, mapped(axes, [&](int64_t axis) { return rank + axis; }));
}

void withoutWrapping(Call& c) {
  if (c.attr<std::string>("mode") == "wrap") c.refuse("does not wrap");
}

/// Later opsets take the axes, but ONNX Runtime overlooks them when it moves a transpose across the node.
void padOfAllAxes(Call& c) {
  if (!c.hasInput(3)) return;
  const std::optional<Sizes> axes = knownAxes(c, 3);
  if (!axes || !c[0].hasRank()) {
    if (c.isOlderThan(18)) c.refuse("takes no axes");
    return;
  }
  const int64_t rank = c[0].rank();
  c.inputs[1] = withItemsAt(startsAndEnds(*axes, rank), c[1], toVariable(Sizes(2 * rank), c[0]));
  c.inputs.pop_back();
}

void addSlicingAdapters(Adapters& table) {
  constexpr int64_t kAllOpsets = INT64_MAX;
  table.add({"Slice"}, 11, sliceAxesFromStart);
  table.add({"Slice"}, 10, withoutUnitSteps);
  table.add({"Slice"}, 10, listAsAttribute(1, "starts"));
  table.add({"Slice"}, 10, listAsAttribute(2, "ends"));
  table.add({"Slice"}, 10, listAsAttribute(3, "axes"));
  table.add({"Split"}, 13, freeSplitAsSlices);
  table.add({"Split"}, 13, listAsAttribute(1, "split"));
  table.add({"Split"}, 11, axesFromStart);
  table.add({"Pad"}, 19, withoutWrapping);
  table.add({"Pad"}, kAllOpsets, padOfAllAxes);
  table.add({"Pad"}, 13, inWiderType);
  table.add({"Pad"}, 11, listAsAttribute(1, "pads"));
  table.add({"Pad"}, 11, numberAsAttribute(2, "value"));
}

/// The sign is that of a float, since the first opsets compare no integers.
void indicesFromStart(Call& c) {
  const Tensor* known = knownValue(c[1]);
  const auto isNegative = [](int64_t index) { return index < 0; };
  if (known != nullptr ? std::ranges::none_of(toVector<int64_t>(*known), isNegative) : c.isOlderThan(11)) return;
  const DType dtype = c[1].dataType();
  const SDVariable length = castTo(sizeAt(c[0], c.has("axis") ? c.attr<int64_t>("axis") : 0), dtype);
  c.inputs[1] = c[1] + (castTo(castTo(c[1], DType::f32) < 0, dtype) * length);
}

void withoutExtremes(Call& c) {
  const auto& reduction = c.attr<std::string>("reduction");
  if (reduction == "max" || reduction == "min") c.refuse(fmt::format("has no reduction {:?}", reduction));
}

void asScatter(Call& c) {
  c.node.op = "Scatter";
  if (c.attr<std::string>("reduction") == "none") c.drop("reduction");
}

void addIndexingAdapters(Adapters& table) {
  table.add({"ScatterElements"}, 18, withoutExtremes);
  table.add({"Gather", "ScatterElements"}, 11, indicesFromStart);
  table.add({"ScatterElements"}, 11, asScatter);
}

// The inputs of a Resize are the image, its region, the scales and the sizes.

void withoutSymmetricPixels(Call& c) {
  if (c.attr<std::string>("coordinate_transformation_mode") == "half_pixel_symmetric")
    c.refuse("has no \"half_pixel_symmetric\"");
}

void resizeOfAllAxes(Call& c) {
  if (!c.has("axes")) return;
  const Sizes axes = c.attr<Sizes>("axes");
  const int64_t rank = c[0].rank();
  const auto floats = [&](const Sizes& items) { return constantBeside(c[0], toTensor(items).castTo(DType::f32)); };
  if (c.hasInput(1))
    c.inputs[1] = withItemsAt(startsAndEnds(axes, rank), c[1], floats(joined(Sizes(rank, 0), Sizes(rank, 1))));
  if (c.hasInput(2)) c.inputs[2] = withItemsAt(axes, c[2], floats(Sizes(rank, 1)));
  if (c.hasInput(3)) c.inputs[3] = withItemsAt(axes, c[3], shape(c[0]));
  c.drop("axes");
}

void withEmptyInputs(Call& c) {
  for (SDVariable& input : c.inputs) {
    if (!input) input = constantBeside(c[0], Tensor::zeros(DType::f32, {0}));
  }
}

/// Whether the test holds for all scales. For free ones it does only if they are from a file up to that opset.
bool scalesAre(const Call& c, const SDVariable& scales, bool (*test)(double), int64_t opset) {
  const Tensor* known = knownValue(scales);
  return known != nullptr ? std::ranges::all_of(toVector<double>(*known), test) : c.isOlderThan(opset + 1);
}

bool grows(double scale) { return scale >= 1; }
bool shrinks(double scale) { return scale <= 1; }

/// The first Resize has one way to place the pixels. For the nearest, it rounds up along an axis that shrinks.
bool fitsFirstResize(const Call& c) {
  if (c.hasInput(3) || c.attr<std::string>("coordinate_transformation_mode") != "asymmetric") return false;
  const auto& mode = c.attr<std::string>("mode");
  if (mode != "nearest") return mode == "linear" && !c.attr<bool>("antialias") && !c.attr<bool>("exclude_outside");
  const auto& rounding = c.attr<std::string>("nearest_mode");
  return (rounding == "floor" || rounding == "ceil") && scalesAre(c, c[2], rounding == "floor" ? grows : shrinks, 10);
}

void asFirstResize(Call& c) {
  if (!fitsFirstResize(c)) return c.refuse("takes only scales, and has no settings but its mode");
  c.inputs = {c[0], c[2]};
  c.node.attributes = {{"mode", c.attr<std::string>("mode")}};
  if (knownValue(c[1]) != nullptr && scalesAre(c, c[1], grows, 10) && scalesAre(c, c[1], shrinks, 10))
    c.results = {c[0]};
}

void asUpsample(Call& c) {
  c.node.op = "Upsample";
  if (!scalesAre(c, c[1], grows, 9)) c.refuse("takes no scales below 1");
}

void scalesAsAttribute(Call& c) {
  const Tensor* scales = knownValue(c[1]);
  if (scales == nullptr) return c.refuse("takes \"scales\" only as an attribute");
  c.node.attributes.set("scales", toVector<double>(*scales));
  c.inputs.pop_back();
}

void addResizeAdapters(Adapters& table) {
  table.add({"Resize"}, 19, withoutSymmetricPixels);
  table.add({"Resize"}, 18, resizeOfAllAxes);
  table.add({"Resize"}, 13, withEmptyInputs);
  table.add({"Resize"}, 11, asFirstResize);
  table.add({"Resize"}, 10, asUpsample);
  table.add({"Resize"}, 9, scalesAsAttribute);
}

/// A size that the branches do not agree on is unknown.
void branchesOfOneShape(Call& c) {
  const auto isShared = [](const Type& type) {
    return type.shape &&
           std::ranges::all_of(*type.shape, [](const Dim& size) { return size.isNumber() || size.name(); });
  };
  if (!c.isOlderThan(11) && !std::ranges::all_of(c.outputs, isShared)) c.refuse("needs branches of the same shapes");
}

}  // namespace

void addTensorAdapters(Adapters& table) {
  addShapeAdapters(table);
  addSlicingAdapters(table);
  addIndexingAdapters(table);
  addResizeAdapters(table);
  table.add({"If"}, 11, branchesOfOneShape);
}

}  // namespace dodiff::onnx_export
