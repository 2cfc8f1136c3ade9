// The ops of the domain ai.onnx.ml that prepare features.

#include "ops/formats/onnx/translators/features.h"

#include <dodiff/generators.h>
#include <dodiff/indexing.h>
#include <dodiff/norms.h>
#include <dodiff/ordering.h>
#include <dodiff/slicing.h>

#include "graph/tensor/convert.h"
#include "ops/formats/common/steps.h"
#include "ops/support/family.h"
#include "ops/support/merge_axes.h"
#include "ops/support/operands.h"

namespace dodiff::onnx_ops {
namespace {

Tensor floatsIn(const ForeignNode& n, std::string_view name) {
  const auto& values = n.attr<std::vector<double>>(name);
  return Tensor::from<double>({std::ssize(values)}, values).castTo(DType::f32);
}

/// Throws unless the vector has one number for all features of x, or one for each.
SDVariable forEachFeature(const SDVariable& numbers, const SDVariable& x) {
  if (numbers.getShape()[0] != 1 && x.hasRank() && x.rank() > 0)
    expectShape("its list of numbers", numbers, {x.getShape().back()},
                fmt::format("as long as a row of {}", typeOf(x)));
  return castTo(numbers, x.dataType());
}

SDVariable scaler(const ForeignNode& n) {
  const SDVariable x = n[0].dataType() == DType::f64 ? n[0] : castTo(n[0], DType::f32);
  const auto statistic = [&](std::string_view name) {
    return forEachFeature(storedAttribute(n, name, VariableType::constant), x);
  };
  const SDVariable centered = x - statistic("offset");
  return castTo(centered * statistic("scale"), DType::f32);
}

/// "MAX" divides by the largest element, and not by the largest magnitude.
SDVariable normalizer(const ForeignNode& n) {
  const SDVariable x = castTo(n[0], DType::f32);
  const auto order = n.choice<double>("norm", {{"MAX", 0}, {"L1", 1}, {"L2", 2}});
  if (order > 0) return nn::lpNormalize(x, order);
  const SDVariable largest = max(x, {-1}, KeepDims::yes);
  return x / where(largest == 0, 1, largest);
}

SDVariable binarizer(const ForeignNode& n) {
  const SDVariable x = isFloat(n[0].dataType()) ? n[0] : castTo(n[0], DType::f64);
  return castTo(x > n.real("threshold", 0), n[0].dataType());
}

/// NaN is the same as NaN.
SDVariable isSame(const SDVariable& a, const SDVariable& b) {
  return isFloat(a.dataType()) ? (a == b) | (isNaN(a) & isNaN(b)) : a == b;
}

SDVariable imputer(const ForeignNode& n) {
  const SDVariable& x = n[0];
  const double missingFloat = n.real("replaced_value_float", 0);
  const int64_t missingInteger = n.integer("replaced_value_int64", 0);
  const bool holdsFloats = isFloat(x.dataType());
  const SDVariable substitutes = holdsFloats ? storedAttribute(n, "imputed_value_floats", VariableType::constant)
                                             : n.constant(toTensor(n.attr<Sizes>("imputed_value_int64s")));
  const SDVariable missing = holdsFloats ? scalarLike(x, missingFloat) : scalarLike(x, missingInteger);
  return where(isSame(x, missing), forEachFeature(substitutes, x), x);
}

SDVariable arrayFeatureExtractor(const ForeignNode& n) {
  return gather(n[0].rank() == 1 ? expandDims(n[0], {0}) : n[0], flattened(n[1]), -1);
}

/// Each input is cut, or padded with zeros, to its stated number of features.
SDVariable featureVectorizer(const ForeignNode& n) {
  const auto& widths = n.attr<Sizes>("inputdimensions");
  if (widths.size() != n.inputCount()) fail("it has {} inputs, but {} inputdimensions", n.inputCount(), widths.size());
  Variables parts;
  for (size_t i = 0; i < widths.size(); ++i) {
    const SDVariable part = examplesOf(n[i].rank() > 2 ? mergeAxes(n[i], 1, n[i].rank()) : n[i]);
    parts.push_back(nn::pad(part, {0}, widths[i] - sizesOf(part, 1), {.axes = {1}}));
  }
  return concat(parts, 1);
}

/// For each element of x, its place in the vector of keys, or else the number of keys.
SDVariable placesAmong(const Tensor& keys, const SDVariable& x) {
  const SDVariable matches = isSame(expandDims(x, {-1}), constantBeside(x, keys.castTo(x.dataType())));
  return argmax(nn::pad(castTo(matches, DType::i32), {0}, {1}, {.value = 1, .axes = {-1}}), -1);
}

SDVariable oneHotEncoder(const ForeignNode& n) {
  refuseStrings(n, {"cats_strings"});
  const Tensor categories = toTensor(n.attr<Sizes>("cats_int64s"));
  SDVariable places = placesAmong(categories, castTo(n[0], DType::i64));
  // The place of an unknown category is out of this range, which stops the run.
  if (!n.flag("zeros", true)) places = gather(n.constant(toTensor(axisRange(0, categories.size()))), places);
  return oneHot(places, categories.size());
}

/// The "keys" or the "values" of a LabelEncoder.
Tensor encoderList(const ForeignNode& n, const std::string& role) {
  refuseStrings(n, {role + "_strings", "classes_strings"});
  if (n.has(role + "_floats")) return floatsIn(n, role + "_floats");
  if (n.has(role + "_int64s")) return toTensor(n.attr<Sizes>(role + "_int64s"));
  const auto& tensor = n.attr<Tensor>(role + "_tensor");
  return tensor.reshape({tensor.size()});
}

SDVariable labelEncoder(const ForeignNode& n) {
  const Tensor keys = encoderList(n, "keys");
  const Tensor values = encoderList(n, "values");
  if (keys.size() != values.size()) fail("it has {} keys, but {} values", keys.size(), values.size());
  n.ignore("default_string");
  const Tensor ofFloats = Tensor::scalar(n.real("default_float", -0.0));
  const Tensor ofIntegers = Tensor::scalar(n.integer("default_int64", -1));
  Tensor fallback = isFloat(values.dataType()) ? ofFloats : ofIntegers;
  if (n.has("default_tensor")) fallback = n.attr<Tensor>("default_tensor");
  const SDVariable results =
      concat({n.constant(values), n.constant(fallback.reshape({1}).castTo(values.dataType()))}, 0);
  return gather(results, placesAmong(keys, n[0]));
}

}  // namespace

SDVariable examplesOf(const SDVariable& x) {
  if (x.hasRank() && x.rank() != 1 && x.rank() != 2) fail("{} is not [examples, features]", typeOf(x));
  return castTo(x.hasRank() && x.rank() == 2 ? x : reshape(x, joinSizes({-1, sizeAt(x, -1)})), DType::f32);
}

SDVariable storedAttribute(const ForeignNode& n, std::string_view name, VariableType kind,
                           std::optional<int64_t> rows) {
  Tensor values = floatsIn(n, name);
  if (values.size() == 0) fail("its attribute {:?} is empty", name);
  if (rows) {
    if (*rows < 1 || values.size() % *rows != 0) fail("its {} {} do not make {} rows", values.size(), name, *rows);
    values = values.reshape({*rows, values.size() / *rows});
  }
  Graph& graph = n.graph();
  if (graph.openTransactions > 0) return n.constant(values);
  return addStored(graph, values, kind).rename(graph.names().unused(fmt::format("{}.{}", graph.origin.source, name)));
}

void refuseStrings(const ForeignNode& n, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (n.has(name) && !n.attr<Strings>(name).empty())
      fail("its attribute {:?} holds strings, which are not supported; number them instead", name);
  }
}

void addFeatures(Translators& table) {
  table.add("ai.onnx.ml.ArrayFeatureExtractor", "gather", arrayFeatureExtractor);
  table.add("ai.onnx.ml.Binarizer", "gt", binarizer);
  table.add("ai.onnx.ml.FeatureVectorizer", "concat", featureVectorizer);
  table.add("ai.onnx.ml.Imputer", "where", imputer);
  table.add("ai.onnx.ml.LabelEncoder", "", labelEncoder);
  table.add("ai.onnx.ml.Normalizer", "", normalizer);
  table.add("ai.onnx.ml.OneHotEncoder", "", oneHotEncoder);
  table.add("ai.onnx.ml.Scaler", "", scaler);
}

}  // namespace dodiff::onnx_ops
