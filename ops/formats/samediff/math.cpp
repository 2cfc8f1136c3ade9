// Elementwise ops, reductions and products.

#include <numbers>

#include <dodiff/activations.h>
#include <dodiff/matmul.h>
#include <dodiff/ordering.h>
#include <dodiff/shorthands.h>
#include <dodiff/special.h>
#include <dodiff/statistics.h>

#include "ops/formats/common/idioms.h"
#include "ops/formats/samediff/translators.h"
#include "ops/support/family.h"

namespace dodiff::nd4j {
namespace {

using V = const SDVariable&;

/// SameDiff lets the two operands have different types.
template <class Builder>
Translator promoting(Builder builder) {
  return [builder](N n) {
    const DType dtype = std::max(n[0].dataType(), n[1].dataType());
    return builder(castTo(n[0], dtype), castTo(n[1], dtype));
  };
}

Translator binary(SDVariable (*builder)(const Operand&, const Operand&)) { return promoting(builder); }

/// For functions that turn integers into floats.
Translator real(SDVariable (*builder)(V)) {
  return [builder](N n) { return builder(promotedInput(n, 0)); };
}

Translator logical(SDVariable (*builder)(const Operand&, const Operand&)) {
  return [builder](N n) { return builder(castTo(n[0], DType::boolean), castTo(n[1], DType::boolean)); };
}

SDVariable reluFrom(V x, V cutoff) {
  const Tensor* known = knownValue(cutoff);
  return known != nullptr && known->item<double>() == 0 ? nn::relu(x) : maximum(x, cutoff);
}

/// The quotient is rounded to its type first. So integers are truncated, and 1 // 0.1 is 10.
SDVariable flooredQuotient(N n) {
  const SDVariable quotient = castTo(promotedInput(n, 0) / promotedInput(n, 1), resultType(n));
  return isFloat(quotient.dataType()) ? floor(quotient) : quotient;
}

SDVariable restOfFlooredQuotient(N n) {
  const SDVariable a = promotedInput(n, 0);
  return a - castTo(flooredQuotient(n), a.dataType()) * promotedInput(n, 1);
}

/// Unlike the published formula, it cubes the factor along with x.
SDVariable preciseGelu(V x) {
  const SDVariable inner = std::sqrt(2 / std::numbers::pi) * (x + cube(0.044715 * x));
  // The sigmoid is (1 + tanh(inner)) / 2, without its cancellation.
  return x * nn::sigmoid(2 * inner);
}

/// Newer files may hold the limits as inputs.
SDVariable clippedByValue(N n) {
  if (hasArg(n, kRealArguments, 0)) return clipByValue(n[0], tArg(n, 0), tArg(n, 1));
  return clipByValue(n[0], castTo(n[1], n[0].dataType()), castTo(n[2], n[0].dataType()));
}

SDVariable clippedByNorm(N n) {
  if (hasArg(n, kRealArguments, 0)) return clipByNorm(n[0], tArg(n, 0), axesIn(n, 1, iArgs(n)));
  return clipByNorm(n[0], castTo(n[1], n[0].dataType()), axesIn(n, 2, iArgs(n)));
}

void addArithmetic(Translators& table) {
  struct Row {
    std::string op;
    SDVariable (*builder)(const Operand&, const Operand&);
    Strings names;
  };
  const std::vector<Row> rows = {
      {"add", add, {"add", "add_scalar"}},
      {"sub", sub, {"subtract", "sub_scalar"}},
      {"sub", rsub, {"reversesubtract", "rsub_scalar"}},
      {"mul", mul, {"multiply", "mul_scalar"}},
      {"div", div, {"divide", "div_scalar", "realdiv"}},
      {"div", rdiv, {"reversedivide", "rdiv_scalar"}},
      {"pow", pow, {"Pow", "pow", "pow_pairwise"}},
      {"maximum", maximum, {"maximum", "max_scalar", "max_pairwise"}},
      {"minimum", minimum, {"minimum", "scalar_min", "min_pairwise"}},
      {"", floorMod, {"floormod"}},
      {"", squaredDifference, {"squaredsubtract"}},
      {"", fmod, {"fmod", "fmod_scalar"}},
      {"atan2", atan2, {"tf_atan2"}},
      {"", eq, {"equals", "equals_scalar"}},
      {"", neq, {"not_equals", "notequals_scalar"}},
      {"", lt, {"less", "lessthan_scalar"}},
      {"", lte, {"less_equal", "lessthanorequal_scalar"}},
      {"", gt, {"greater", "greaterthan_scalar"}},
      {"", gte, {"greater_equal", "greaterthanorequal_scalar"}},
  };
  for (const auto& [op, builder, names] : rows) {
    for (const std::string& name : names) table.add(name, op, binary(builder));
  }
  table.add("floordiv", "", flooredQuotient);
  table.add("mod", "", restOfFlooredQuotient);
  table.add("divide_no_nan", "", promoting(idioms::divideOrZero));
  for (const char* name : {"mergeadd", "mergesum"}) table.add(name, "add", [](N n) { return mergeAdd(n.inputs()); });
  table.add("mergeavg", "", [](N n) { return mergeAvg(n.inputs()); });
  table.add("mergemax", "maximum", [](N n) { return mergeMax(n.inputs()); });
  table.add("boolean_and", "and", logical(logicalAnd));
  table.add("boolean_or", "or", logical(logicalOr));
  table.add("boolean_xor", "", logical(logicalXor));
  table.add("boolean_not", "not", logicalNot);
  table.add("bool_not", "not", logicalNot);
  table.add("select", "where", [](N n) { return idioms::selectRows(n[0], n[1], n[2]); });
  for (const char* name : {"ClipByValue", "clipbyvalue"}) table.add(name, "", clippedByValue);
  table.add("clipbynorm", "", clippedByNorm);
}

void addFunctions(Translators& table) {
  const std::map<std::string, SDVariable (*)(V)> namesakes = {
      {"sqrt", sqrt},   {"rsqrt", rsqrt}, {"exp", exp},     {"expm1", expm1}, {"log", log},
      {"log1p", log1p}, {"sin", sin},     {"cos", cos},     {"tan", tan},     {"asin", asin},
      {"acos", acos},   {"atan", atan},   {"sinh", sinh},   {"cosh", cosh},   {"tanh", tanh},
      {"asinh", asinh}, {"acosh", acosh}, {"atanh", atanh}, {"erf", erf},     {"erfc", erfc}};
  for (const auto& [name, builder] : namesakes) table.add(name, "", real(builder));
  table.add("lgamma", "lgamma", real(lgamma));
  table.add("digamma", "digamma", real(digamma));
  table.add("polygamma", "polygamma", promoting(polygamma));
  table.add("igamma", "igamma", binary(igamma));
  table.add("igammac", "igammac", binary(igammac));
  table.add("betainc", "betainc", [](N n) { return betainc(n[0], n[1], n[2]); });
  table.add("abs", "abs", abs);
  table.add("neg", "neg", neg);
  table.add("sign", "sign", sign);
  table.add("square", "", square);
  table.add("cube", "", cube);
  table.add("Reciprocal", "", reciprocal);
  table.add("floor", "floor", floor);
  table.add("ceil", "ceil", ceil);
  table.add("rint", "round", round);
  // Ties go away from 0.
  table.add("round", "", [](N n) { return where(n[0] - floor(n[0]) == 0.5, n[0] + sign(n[0]) * 0.5, round(n[0])); });
  table.add("oneminus", "sub", [](N n) { return 1 - n[0]; });
  table.add("log_x", "log", [](N n) { return log(n[0]) / log(n[1]); });
  table.add("isnan", "", isNaN);
  table.add("isinf", "", isInf);
  table.add("isfinite", "", isFinite);
}

void addActivations(Translators& table) {
  constexpr double kSigmoidGeluSlope = 1.702;
  table.add("relu", "relu", [](N n) { return reluFrom(n[0], n[1]); });
  table.add("relu6", "", [](N n) { return minimum(reluFrom(n[0], n[1]), 6); });
  table.add("leakyrelu", "", [](N n) { return nn::prelu(n[0], n[1]); });
  table.add("step", "", [](N n) { return n[0] > n[1]; });
  table.add("thresholdedrelu", "", [](N n) { return nn::thresholdedRelu(n[0], tArg(n, 0, 0)); });
  table.add("elu", "", [](N n) { return nn::elu(n[0], tArg(n, 0, 1)); });
  table.add("selu", "", [](N n) { return nn::selu(n[0]); });
  table.add("gelu", "", [](N n) { return nn::swish(n[0], kSigmoidGeluSlope); });
  table.add("precise_gelu", "", preciseGelu);
  table.add("sigmoid", "sigmoid", nn::sigmoid);
  table.add("logsigmoid", "", nn::logSigmoid);
  table.add("hard_sigmoid", "", [](N n) { return nn::hardSigmoid(n[0]); });
  table.add("hardtanh", "", nn::hardTanh);
  table.add("rectified_tanh", "", rectifiedTanh);
  table.add("rational_tanh", "", rationalTanh);
  table.add("softplus", "", nn::softplus);
  table.add("softsign", "", nn::softsign);
  table.add("swish", "", [](N n) { return nn::swish(n[0]); });
  table.add("mish", "", nn::mish);
  table.add("crelu", "", nn::cReLU);
  table.add("softmax", "", [](N n) { return nn::softmax(n[0], iArg(n, 0, -1)); });
  table.add("log_softmax", "", [](N n) { return nn::logSoftmax(n[0], iArg(n, 0, -1)); });
  table.add("prelu", "", [](N n) {
    Shape sizes = n[0].getShape();
    for (const int64_t axis : iArgs(n)) sizes[normalizeAxis(axis, sizes.size())] = 1;
    if (!sizes.empty()) sizes[0] = 1;
    return nn::prelu(n[0], reshape(n[1], toVariable(sizes, n[0])));
  });
}

KeepDims keptIf(bool keeps) { return keeps ? KeepDims::yes : KeepDims::no; }

KeepDims keepDimsOf(N n) {
  if (!bArg(n, 1, true)) fail("it asks for the shapes of ND4J's first versions, which had no vectors or scalars");
  return keptIf(bArg(n, 0, n.flag("keepDims")));
}

/// `input` is where the axes would be, as a value.
Axes reducedAxes(N n, size_t input) {
  if (n.flag("isEmptyReduce")) return Sizes{};
  return axesIn(n, input, n.has("dimensions") ? n.integers("dimensions") : iArgs(n));
}

using Reduction = SDVariable (*)(V, const Axes&, KeepDims);

Translator reducing(Reduction reduction) {
  return [reduction](N n) { return reduction(n[0], reducedAxes(n, 1), keepDimsOf(n)); };
}

Translator averaging(Reduction reduction) {
  return [reduction](N n) { return reduction(promotedInput(n, 0), reducedAxes(n, 1), keepDimsOf(n)); };
}

Translator spreading(SDVariable (*spread)(V, const Axes&, KeepDims, double)) {
  return [spread](N n) {
    const SDVariable x = promotedInput(n, 0);
    const SDVariable result = spread(x, reducedAxes(n, 1), keepDimsOf(n), n.flag("biasCorrected", true) ? 1 : 0);
    // Single elements have no spread, also with the correction.
    return where(size(x) <= size(result), 0, result);
  };
}

Translator comparing(SDVariable (*comparison)(V, V, const Axes&, KeepDims)) {
  return [comparison](N n) {
    // ND4J keeps two partial sums there.
    tArg(n, 0, 0);
    tArg(n, 1, 0);
    return comparison(n[0], n[1], reducedAxes(n, 2), keepDimsOf(n));
  };
}

Translator searching(SDVariable (*search)(V, int64_t, KeepDims, Tie)) {
  return [search](N n) {
    const Axes axes = reducedAxes(n, 1);
    const KeepDims keep = keepDimsOf(n);
    if (!axes.isAll()) return search(n[0], idioms::fixedInteger(toVariable(axes, n[0])), keep, Tie::first);
    const SDVariable index = search(reshape(n[0], {-1}), 0, KeepDims::no, Tie::first);
    return keep == KeepDims::yes ? reshape(index, Sizes(n[0].rank(), 1)) : index;
  };
}

Translator accumulating(SDVariable (*accumulate)(V, const Operand&, const CumulativeOptions&)) {
  return [accumulate](N n) {
    const CumulativeOptions options{.exclusive = iArg(n, 0) == 1, .reverse = iArg(n, 1) == 1};
    if (n.hasInput(1) || !iArgs(n, 2).empty()) return accumulate(n[0], idioms::fixedInteger(listOf(n, 1, 2)), options);
    return reshape(accumulate(reshape(n[0], {-1}), 0, options), shape(n[0]));
  };
}

void addReductions(Translators& table) {
  table.add("reduce_sum", "sum", reducing(sum));
  table.add("reduce_prod", "prod", reducing(prod));
  table.add("reduce_max", "max", reducing(max));
  table.add("reduce_min", "min", reducing(min));
  table.add("all", "", reducing(all));
  table.add("any", "", reducing(any));
  table.add("amax", "", reducing(normMax));
  table.add("asum", "", reducing(norm1));
  table.add("reduce_mean", "", averaging(mean));
  table.add("reduce_norm1", "", averaging(norm1));
  table.add("reduce_norm2", "", averaging(norm2));
  table.add("reduce_normmax", "", averaging(normMax));
  table.add("reduce_sqnorm", "", averaging(squaredNorm));
  table.add("var", "", spreading(variance));
  table.add("std", "", spreading(standardDeviation));
  table.add("reduce_logsumexp", "", [](N n) { return logSumExp(n[0], reducedAxes(n, 1), keptIf(tArg(n, 0, 0) != 0)); });
  table.add("moments", "", [](N n) {
    const KeepDims keep = keptIf(bArg(n, 0, tArg(n, 0, 0) != 0));
    return Variables{mean(n[0], reducedAxes(n, 1), keep), variance(n[0], reducedAxes(n, 1), keep)};
  });
  table.add("dot", "", comparing(dot));
  table.add("manhattan", "", comparing(manhattanDistance));
  table.add("euclidean", "", comparing(euclideanDistance));
  table.add("cosinesimilarity", "", comparing(cosineSimilarity));
  table.add("cosinedistance", "", comparing(cosineDistance));
  for (const char* name : {"argmax", "imax"}) table.add(name, "argmax", searching(argmax));
  for (const char* name : {"argmin", "imin"}) table.add(name, "argmin", searching(argmin));
  table.add("cumsum", "", accumulating(cumsum));
  table.add("cumprod", "", accumulating(cumprod));
}

SDVariable transposedIf(bool isTransposed, V x) {
  return isTransposed && (!x.hasRank() || x.rank() > 1) ? matrixTranspose(x) : x;
}

SDVariable product(N n) {
  if (tArg(n, 1, 0) != 0) fail("a beta other than 0 would add to memory that a graph never sets");
  const SDVariable result = mmul(transposedIf(iArg(n, 0, 0) != 0, n[0]), transposedIf(iArg(n, 1, 0) != 0, n[1]));
  const double alpha = tArg(n, 0, 1);
  return transposedIf(iArg(n, 2, 0) != 0, alpha == 1 ? result : result * alpha);
}

/// With transposed weights SameDiff takes the bias as a column, and fails for one that fits only as a row.
bool hasOneForEachRow(V bias, V y) {
  if (!bias.hasRank() || bias.rank() != 1 || !y.hasRank() || y.rank() != 2) return false;
  const Dim length = bias.getShape()[0];
  return length == y.getShape()[0] || !unify(length, y.getShape()[1]);
}

/// One argument tells whether the weights are transposed. Three tell it of x, the weights and the result.
SDVariable linearLayer(N n) {
  if (!hasArg(n, kIntegerArguments, 1)) return nn::linear(n[0], transposedIf(iArg(n, 0, 0) == 1, n[1]), n[2]);
  const bool transposesWeights = iArg(n, 1) == 1;
  const SDVariable y = mmul(transposedIf(iArg(n, 0) == 1, n[0]), transposedIf(transposesWeights, n[1]));
  const bool isColumn = transposesWeights && hasOneForEachRow(n[2], y);
  return transposedIf(iArg(n, 2, 0) == 1, y + (isColumn ? expandDims(n[2], {1}) : n[2]));
}

/// Each of the two lists of axes follows its length.
SDVariable tensorProduct(N n) {
  if (bArg(n, 0, false) || bArg(n, 1, false) || bArg(n, 2, false)) fail("transposed operands are not supported");
  const Sizes first = iArgs(n, 1, iArg(n, 0));
  return tensorMmul(n[0], n[1], first, iArgs(n, first.size() + 2, iArg(n, first.size() + 1)));
}

}  // namespace

void addMath(Translators& table) {
  addArithmetic(table);
  addFunctions(table);
  addActivations(table);
  addReductions(table);
  table.add("mmul", "mmul", product);
  table.add("matmul", "mmul", product);
  table.add("tensordot", "mmul", tensorProduct);
  table.add("xw_plus_b", "mmul", linearLayer);
  table.add("relu_layer", "mmul", [](N n) { return nn::reluLayer(n[0], n[1], n[2]); });
}

}  // namespace dodiff::nd4j
