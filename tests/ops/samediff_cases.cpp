// A row for each of SameDiff's op names. The inputs and results are in values.json, under the function's name;
// tests/peers/samediff_values.py computes them with NumPy, SciPy and PyTorch.

#include <sstream>

#include <nlohmann/json.hpp>

#include <dodiff/dodiff.h>

#include "tests/ops/case.h"
#include "tests/support/files.h"

/// Adds the row that calls `function`. Its arguments can use the inputs `v[0]`, `v[1]`...
#define CALL(function, ...) VARIANT("", function, __VA_ARGS__)
/// A further row for a function, whose key ends in the suffix.
#define VARIANT(suffix, function, ...) \
  addRow(t, #function suffix, [](const List& v) { return listOf(function(__VA_ARGS__)); })
/// The row of a random op, whose draws `judge` turns into something that is not random.
#define JUDGED(judge, suffix, function, ...) \
  addRow(t, #function suffix, [](const List& v) { return List{judge(function(__VA_ARGS__), v)}; })
#define DRAWS(function, ...) JUDGED(followsLevels, "", function, __VA_ARGS__)

namespace dodiff::test {
namespace {

using List = std::vector<SDVariable>;

List listOf(Var x) { return {x}; }
List listOf(const List& list) { return list; }
List listOf(const Sorted& r) { return {r.values, r.indices}; }
List listOf(const ListDifference& r) { return {r.values, r.indices}; }
List listOf(const Moments& r) { return {r.mean, r.variance}; }
List listOf(const cnn::Maxima& r) { return {r.values, r.indices}; }
List listOf(const rnn::State& r) { return {r.hidden, r.cell}; }
List listOf(const rnn::Result& r) { return r.cell ? List{r.sequence, r.hidden, r.cell} : List{r.sequence, r.hidden}; }
List listOf(const linalg::Lu& r) { return {r.lower, r.upper, r.rows}; }
List listOf(const linalg::Qr& r) { return {r.q, r.r}; }
List listOf(const linalg::Svd& r) { return {r.u, r.s, r.v}; }
List listOf(const linalg::Eig& r) { return {r.values, r.vectors}; }

Tensor decoded(const nlohmann::json& entry) {
  std::istringstream text(entry[2].get<std::string>());
  std::vector<double> elements;
  for (std::string word; text >> word;) elements.push_back(std::stod(word));
  return tensorOf(parseDType(entry[0].get<std::string>()), entry[1].get<Sizes>(), elements);
}

Case& addRow(Table& t, const std::string& key, List (*build)(const List&),
             std::source_location place = std::source_location::current()) {
  static const auto values = nlohmann::json::parse(readFile(sourceFolder() / "tests/ops/samediff_values.json"));
  std::vector<Input> inputs;
  for (const auto& name : values.at(key)[0])
    inputs.emplace_back(decoded(values.at("input " + name.get<std::string>())));
  std::vector<Tensor> results;
  for (const auto& result : values.at(key)[1]) results.push_back(decoded(result));
  return t.add(key, Builder(Builder::OnList(build)), inputs, place).gives(results);
}

/// For a builder that needs the sizes of that input as numbers.
void knowing(size_t input, Case& row) { row.inputs[input] = withKnownSizes(row.inputs[input]); }

/// Whether the share of the draws up to each quantile, v[1], is within five standard errors of its level, v[2].
SDVariable followsLevels(Var draws, const List& v) {
  const SDVariable shares = mean(castTo(expandDims(castTo(draws, DType::f64), {1}) <= v[1], DType::f64), {0});
  return square(shares - v[2]) <= 25 * v[2] * (1 - v[2]) / castTo(size(draws), DType::f64);
}

/// Every block of a ramp looks the same from its corner.
SDVariable fromCorner(Var block, const List& /*v*/) { return block - min(block); }

SDVariable isPositive(Var x) { return x > 0; }

void baseRows(Table& t) {
  CALL(all, v[0], {0});
  CALL(any, v[0], {0});
  CALL(argmax, v[0], 1);
  CALL(argmin, v[0], 1);
  CALL(assign, v[0], v[1]);
  CALL(batchMmul, {v[0], v[1]}, {v[2], v[3]});
  CALL(castTo, v[0], DType::i32);
  CALL(clipByNorm, v[0], 1, {1});
  CALL(clipByValue, v[0], -0.5, 0.75);
  CALL(concat, v, 1);
  CALL(cumprod, v[0], 1);
  CALL(cumsum, v[0], 1);
  CALL(dot, v[0], v[1], {1});
  CALL(dynamicPartition, v[0], v[1], 3);
  CALL(dynamicStitch, {v[0], v[1]}, {v[2], v[3]});
  CALL(eq, v[0], v[1]);
  CALL(expandDims, v[0], {1});
  CALL(fill, v[0], DType::f32, 2.5);
  CALL(flatten, v);
  CALL(gather, v[0], v[1], 1);
  CALL(gatherNd, v[0], v[1]);
  CALL(get, v[0], {SDIndex::point(-1), SDIndex::all(), SDIndex::interval(3, -2, 0)});
  CALL(gt, v[0], v[1]);
  CALL(gte, v[0], v[1]);
  CALL(identity, v[0]);
  CALL(invertPermutation, v[0]);
  CALL(linspace, v[0], 2, 4);
  CALL(lt, v[0], v[1]);
  CALL(lte, v[0], v[1]);
  CALL(matchCondition, v[0], isPositive);
  CALL(matchConditionCount, v[0], isPositive, {1});
  CALL(max, v[0], {1});
  CALL(mean, v[0], {1});
  CALL(min, v[0], {1});
  CALL(mmul, v[0], v[1]);
  CALL(neq, v[0], v[1]);
  CALL(norm1, v[0], {1});
  CALL(norm2, v[0], {1});
  CALL(normmax, v[0], {1});
  CALL(oneHot, v[0], 3);
  CALL(onesLike, v[0]);
  CALL(permute, v[0], {2, 0, 1});
  CALL(prod, v[0], {1});
  CALL(put, v[0], {SDIndex::point(1), SDIndex::all(), SDIndex::interval({}, 2, {})}, v[1]);
  CALL(range, v[0], 10, 2);
  CALL(rank, v[0]);
  CALL(repeat, v[0], 2, -1);
  VARIANT(", each its own", repeat, v[0], v[1], 1);
  CALL(replaceWhere, v[0], v[1], isPositive);
  CALL(reshape, v[0], {3, -1});
  CALL(reverse, v[0], {1});
  CALL(reverseSequence, v[0], v[1]);
  CALL(scalarFloorMod, v[0], 0.75);
  CALL(scalarMax, v[0], 0.25);
  CALL(scalarMin, v[0], 0.25);
  CALL(scalarSet, v[0], 0.25);
  CALL(scatterAdd, v[0], v[1], v[2]);
  CALL(scatterDiv, v[0], v[1], v[2]);
  CALL(scatterMax, v[0], v[1], v[2]);
  CALL(scatterMin, v[0], v[1], v[2]);
  CALL(scatterMul, v[0], v[1], v[2]);
  CALL(scatterSub, v[0], v[1], v[2]);
  CALL(scatterUpdate, v[0], v[1], v[2]);
  CALL(segmentMax, v[0], v[1]);
  CALL(segmentMean, v[0], v[1]);
  CALL(segmentMin, v[0], v[1]);
  CALL(segmentProd, v[0], v[1]);
  CALL(segmentSum, v[0], v[1]);
  CALL(sequenceMask, v[0]);
  CALL(shape, v[0]);
  CALL(size, v[0]);
  CALL(sizeAt, v[0], -1);
  CALL(slice, v[0], {1, 1, 0}, {1, -1, 3});
  CALL(sparseToDense, v[0], {2, 3}, v[1]);
  CALL(split, v[0], 2, 2);
  CALL(splitV, v[0], {1, 3}, 2);
  CALL(squaredNorm, v[0], {1});
  CALL(squeeze, v[0], {0});
  CALL(stack, v, 1);
  CALL(standardDeviation, v[0], {1}, KeepDims::no, 1);
  CALL(stridedSlice, v[0], {0, 2, 1}, {2, 0, 4}, {1, -1, 2});
  CALL(sum, v[0], {1});
  CALL(tensorMmul, v[0], v[1], {0, 1}, {1, 0});
  CALL(tile, v[0], {2, 1});
  CALL(transpose, v[0]);
  CALL(unsortedSegmentMax, v[0], v[1], 3);
  CALL(unsortedSegmentMean, v[0], v[1], 4);
  CALL(unsortedSegmentMin, v[0], v[1], 3);
  CALL(unsortedSegmentProd, v[0], v[1], 4);
  CALL(unsortedSegmentSqrtN, v[0], v[1], 4);
  CALL(unsortedSegmentSum, v[0], v[1], 4);
  knowing(0, CALL(unstack, v[0], 1));
  CALL(variance, v[0], {1});
  CALL(where, v[0], v[1], v[2]);
  CALL(whereNumpy, v[0], v[1], v[2]);
  CALL(zerosLike, v[0]);
}

void elementwiseRows(Table& t) {
  CALL(abs, v[0]);
  CALL(acos, v[0]);
  CALL(add, v[0], v[1]);
  CALL(asin, v[0]);
  CALL(asinh, v[0]);
  CALL(atan, v[0]);
  CALL(atan2, v[0], v[1]);
  CALL(atanh, v[0]);
  CALL(bitShift, v[0], v[1]);
  CALL(bitShiftRight, v[0], v[1]);
  CALL(bitShiftRotl, v[0], v[1]);
  CALL(bitShiftRotr, v[0], v[1]);
  CALL(ceil, v[0]);
  CALL(cos, v[0]);
  CALL(cosh, v[0]);
  CALL(cube, v[0]);
  CALL(div, v[0], v[1]);
  CALL(erf, v[0]);
  CALL(erfc, v[0]);
  CALL(exp, v[0]);
  CALL(expm1, v[0]);
  CALL(floor, v[0]);
  CALL(floorDiv, v[0], v[1]);
  CALL(floorMod, v[0], v[1]);
  CALL(isFinite, v[0]);
  CALL(isInfinite, v[0]);
  CALL(isNaN, v[0]);
  CALL(log, v[0]);
  CALL(log1p, v[0]);
  CALL(logicalAnd, v[0], v[1]);
  CALL(logicalOr, v[0], v[1]);
  CALL(logicalXor, v[0], v[1]);
  CALL(maximum, v[0], v[1]);
  CALL(minimum, v[0], v[1]);
  CALL(mod, v[0], v[1]);
  CALL(mul, v[0], v[1]);
  CALL(neg, v[0]);
  CALL(pow, v[0], v[1]);
  CALL(rationalTanh, v[0]);
  CALL(rdiv, v[0], v[1]);
  CALL(reciprocal, v[0]);
  CALL(rectifiedTanh, v[0]);
  CALL(round, v[0]);
  CALL(rsqrt, v[0]);
  CALL(rsub, v[0], v[1]);
  CALL(sign, v[0]);
  CALL(sin, v[0]);
  CALL(sinh, v[0]);
  CALL(sqrt, v[0]);
  CALL(square, v[0]);
  CALL(squaredDifference, v[0], v[1]);
  CALL(sub, v[0], v[1]);
  CALL(tan, v[0]);
  CALL(tanh, v[0]);
  CALL(acosh, v[0] + 1);
  VARIANT(", of integers", floorDiv, v[0], -v[1]);
  CALL(step, v[0], 0.25);
}

void mathRows(Table& t) {
  CALL(asum, v[0], {1});
  CALL(cosineDistance, v[0], v[1], {1});
  CALL(cosineSimilarity, v[0], v[1], {1});
  CALL(entropy, v[0], {1});
  CALL(euclideanDistance, v[0], v[1], {1});
  CALL(jaccardDistance, v[0], v[1], {1});
  CALL(logEntropy, v[0], {1});
  CALL(logSumExp, v[0], {1});
  CALL(manhattanDistance, v[0], v[1], {1});
  CALL(moments, v[0], {1});
  CALL(normMax, v[0], {1});
  CALL(reduceAMax, v[0], {1});
  CALL(reduceAmean, v[0], {1});
  CALL(reduceAmin, v[0], {1});
  CALL(reduceMax, v[0], {1});
  CALL(reduceMin, v[0], {1});
  CALL(shannonEntropy, v[0], {1});
  CALL(standardize, v[0], {1});
  CALL(clipByAvgNorm, v[0], 2.4375, {1});
  CALL(confusionMatrix, v[0], v[1]);
  CALL(countNonZero, v[0], {0});
  CALL(countZero, v[0], {0});
  CALL(cross, v[0], v[1]);
  CALL(diag, v[0]);
  CALL(diagPart, v[0]);
  CALL(embeddingLookup, v[0], v[1]);
  CALL(eye, v[0], 2);
  CALL(firstIndex, v[0], isPositive);
  CALL(hammingDistance, v[0], v[1], {1}).atKink();
  CALL(iamax, v[0], 1);
  CALL(iamin, v[0]);
  CALL(isMax, v[0], 1);
  CALL(isNonDecreasing, v[0]);
  CALL(isStrictlyIncreasing, v[0]);
  VARIANT(", of sets", jaccardDistance, castTo(v[0], DType::u8), castTo(v[1], DType::u8), {1});
  CALL(lastIndex, v[0], isPositive);
  CALL(listDiff, v[0], v[1]);
  CALL(matrixDeterminant, v[0]);
  CALL(matrixInverse, v[0]);
  CALL(mergeAdd, v);
  CALL(mergeAvg, v);
  CALL(mergeMax, v);
  CALL(mergeMaxIndex, v);
  CALL(meshgrid, v);
  VARIANT(", as a matrix", meshgrid, v, GridIndexing::matrix);
  CALL(normalizeMoments, 3, sum(v[0], {1}), squaredNorm(v[0], {1}), 2);
  CALL(setDiag, v[0], v[1]);
  CALL(trace, v[0]);
  CALL(zeroFraction, v[0]).atKink();
}

void nnRows(Table& t) {
  CALL(nn::cReLU, v[0]);
  CALL(nn::elu, v[0]);
  CALL(nn::gelu, v[0]);
  CALL(nn::hardTanh, v[0]);
  CALL(nn::hardTanhDerivative, v[0]);
  CALL(nn::logSigmoid, v[0]);
  CALL(nn::logSoftmax, v[0]);
  CALL(nn::preciseGelu, v[0]);
  CALL(nn::relu, v[0]);
  CALL(nn::relu6, v[0]);
  CALL(nn::selu, v[0]);
  CALL(nn::sigmoid, v[0]);
  CALL(nn::softplus, v[0]);
  CALL(nn::softsign, v[0]);
  CALL(nn::softsignDerivative, v[0]);
  CALL(nn::swish, v[0]);
  CALL(nn::tanh, v[0]);
  CALL(nn::batchNorm, v[0], v[1], v[2], v[3], v[4]);
  CALL(nn::biasAdd, v[0], v[1], 1);
  CALL(nn::dotProductAttention, v[0], v[1], v[2]);
  DRAWS(nn::dropout, fill(v[0], DType::f32, 1), {.rate = 0.25, .always = true});
  CALL(nn::hardSigmoid, 3 * v[0]);
  CALL(nn::layerNorm, v[0], v[1], v[2]);
  CALL(nn::leakyRelu, v[0], 0.25);
  CALL(nn::leakyReluDerivative, v[0], 0.25);
  CALL(nn::linear, v[0], v[1], v[2]);
  CALL(nn::multiHeadDotProductAttention, v[0], v[1], v[2], {v[3], v[4], v[5], v[6]});
  CALL(nn::pad, v[0], {1, 2}, {0, 1}, {.mode = PadMode::reflect});
  CALL(nn::prelu, v[0], v[1]);
  CALL(nn::reluLayer, v[0], v[1], v[2]);
  CALL(nn::sigmoidDerivative, v[0], v[1]);
  CALL(nn::softmax, v[0], 0);
  CALL(nn::softmaxDerivative, v[0], v[1]);
  CALL(nn::topK, v[0], 2);
}

void cnnRows(Table& t) {
  CALL(cnn::avgPooling2d, v[0], {.kernel = {2}});
  CALL(cnn::avgPooling3d, v[0], {.kernel = {2}, .strides = {1}});
  CALL(cnn::batchToSpace, v[0], {2, 2}, {1, 0, 0, 1});
  CALL(cnn::col2Im, v[0], {3, 3});
  CALL(cnn::conv1d, v[0], v[1], v[2], {.dilations = {2}});
  CALL(cnn::conv2d, v[0], v[1], v[2], {.strides = {2}, .pads = {1}});
  CALL(cnn::conv3d, v[0], v[1], v[2]);
  CALL(cnn::deconv2d, v[0], v[1], v[2], {.strides = {2}, .pads = {2}});
  CALL(cnn::deconv3d, v[0], v[1], v[2]);
  CALL(cnn::depthToSpace, v[0], 2, BlockOrder::channelsFirst);
  knowing(0, CALL(cnn::depthWiseConv2d, v[0], v[1], v[2], {.strides = {2}}));
  // Small weights keep the sums apart.
  CALL(cnn::dilation2D, v[0], slice(v[1], {0, 0}, {-1, 3}) / 256, {.padding = cnn::Padding::same});
  CALL(cnn::extractImagePatches, v[0], {2, 2});
  CALL(cnn::im2Col, v[0], {2, 2}, {.strides = {2}});
  CALL(cnn::localResponseNormalization, v[0], {.size = 3, .alpha = 0.5});
  CALL(cnn::maxPoolWithArgmax, v[0], {.kernel = {2}});
  CALL(cnn::maxPooling2d, v[0], {.kernel = {2}});
  CALL(cnn::maxPooling3d, v[0], {.kernel = {2}, .strides = {1}});
  knowing(0, CALL(cnn::separableConv2d, v[0], v[1], v[2], v[3], {.strides = {2}}));
  CALL(cnn::spaceToBatch, v[0], {2, 3}, {0, 1});
  CALL(cnn::spaceToDepth, v[0], 2, BlockOrder::channelsFirst);
  CALL(cnn::upsampling2d, v[0], 2);
  CALL(cnn::upsampling3d, v[0], 2);
}

void rnnRows(Table& t) {
  CALL(rnn::gru, v[0], {v[1], v[2], v[3]}, {.initialHidden = v[4]}, {.resetAfter = true});
  CALL(rnn::gruCell, v[0], v[1], {v[2], v[3], v[4], v[5]});
  CALL(rnn::lstmCell, v[0], v[1], v[2], {v[3], v[4], v[5], 1, 0.5});
  CALL(rnn::lstmLayer, v[0], {v[1], v[2], v[3]}, {.initialHidden = v[4]}, {.initialCell = v[5]});
  CALL(rnn::lstmblock, v[0], {v[1], v[2]}, {.initialHidden = v[3]}, v[4]);
  CALL(rnn::sru, v[0], v[1], {v[2], v[3]});
  CALL(rnn::sruCell, v[0], v[1], {v[2], v[3]});
}

void lossRows(Table& t) {
  constexpr LossReduce kUsual = LossReduce::meanByNonzeroWeightCount;
  CALL(loss::absoluteDifference, v[0], v[1], v[2]);
  CALL(loss::cosineDistance, v[0], v[1], v[2]);
  CALL(loss::ctcLoss, v[0], v[1], v[2], v[3]);
  CALL(loss::hingeLoss, v[0], v[1], v[2], LossReduce::none);
  CALL(loss::huberLoss, v[0], v[1], v[2], LossReduce::sum, 0.75);
  CALL(loss::l2Loss, v[0]);
  CALL(loss::logLoss, v[0], v[1], v[2]);
  CALL(loss::logPoisson, v[0], v[1]);
  CALL(loss::logPoissonFull, v[0], v[1]);
  CALL(loss::meanPairwiseSquaredError, v[0], v[1], v[2]);
  CALL(loss::meanSquaredError, v[0], v[1], v[2], LossReduce::meanByWeight);
  CALL(loss::sigmoidCrossEntropy, v[0], v[1], v[2], kUsual, 0.25);
  CALL(loss::softmaxCrossEntropy, v[0], v[1], v[2], kUsual, 0.25);
  CALL(loss::sparseSoftmaxCrossEntropy, v[0], v[1]);
}

void randomRows(Table& t) {
  DRAWS(random::bernoulli, v[0], 0.25);
  DRAWS(random::binomial, v[0], 10, 0.25);
  JUDGED(followsLevels, ", of many trials", random::binomial, v[0], 1'000'000, 0.75, DType::i32);
  DRAWS(random::exponential, v[0], 4);
  DRAWS(random::logNormal, v[0], 1, 0.5);
  DRAWS(random::normal, v[0], 1, 2);
  DRAWS(random::normalTruncated, v[0], 1, 2);
  DRAWS(random::uniform, v[0], -1, 3);
}

void linalgRows(Table& t) {
  CALL(linalg::cholesky, v[0]);
  CALL(linalg::cross, v[0], v[1]);
  CALL(linalg::diag, v[0]);
  CALL(linalg::diagPart, v[0]);
  CALL(linalg::eig, v[0]);
  CALL(linalg::logdet, v[0]);
  CALL(linalg::lstsq, v[0], v[1]);
  CALL(linalg::lu, v[0]);
  CALL(linalg::matmul, v[0], v[1]);
  CALL(linalg::matrixDeterminant, v[0]);
  CALL(linalg::matrixInverse, v[0]);
  CALL(linalg::mmul, v[0], v[1]);
  CALL(linalg::qr, v[0]);
  CALL(linalg::solve, v[0], v[1]);
  CALL(linalg::svd, v[0]);
  CALL(linalg::triangularSolve, v[0], v[1]);
  CALL(linalg::matrixBandPart, v[0], 0, 1);
  CALL(linalg::tri, v[0], 4, DType::f32, 1);
  CALL(linalg::triu, v[0], 1);
}

void imageRows(Table& t) {
  CALL(image::adjustContrast, v[0], 1.5);
  CALL(image::adjustHue, v[0], 0.3);
  CALL(image::adjustSaturation, v[0], 0.5);
  CALL(image::cropAndResize, v[0], v[1], v[2], 2, 2);
  CALL(image::extractImagePatches, v[0], {2, 2});
  CALL(image::imageResize, v[0], {4, 3}, {.antialias = true, .excludeOutside = true});
  CALL(image::nonMaxSuppression, v[0], v[1], 3);
  CALL(image::pad, v[0], {1, 2}, {0, 1});
  JUDGED(fromCorner, "", image::randomCrop, v[0], {2, 3});
  CALL(image::resizeBiCubic, v[0], {4, 3}, image::Coordinates::alignCorners);
  CALL(image::resizeBiLinear, v[0], {4, 3});
  CALL(image::hsvToRgb, v[0]);
  CALL(image::rgbToHsv, v[0]);
  CALL(image::rgbToYiq, v[0]);
  CALL(image::rgbToYuv, v[0]);
  CALL(image::yiqToRgb, v[0]);
  CALL(image::yuvToRgb, v[0]);
}

void bitwiseRows(Table& t) {
  CALL(bitwise::bitAnd, v[0], v[1]);
  CALL(bitwise::bitOr, v[0], v[1]);
  CALL(bitwise::bitRotl, v[0], v[1]);
  CALL(bitwise::bitRotr, v[0], v[1]);
  CALL(bitwise::bitShift, v[0], v[1]);
  CALL(bitwise::bitShiftRight, v[0], v[1]);
  CALL(bitwise::bitXor, v[0], v[1]);
  CALL(bitwise::bitsHammingDistance, v[0], v[1]);
  CALL(bitwise::leftShift, v[0], v[1]);
  CALL(bitwise::leftShiftCyclic, v[0], v[1]);
  CALL(bitwise::rightShift, v[0], v[1]);
  CALL(bitwise::rightShiftCyclic, v[0], v[1]);
}

}  // namespace

void samediffCases(Table& t) {
  for (const auto rows : {baseRows, elementwiseRows, mathRows, nnRows, cnnRows, rnnRows, lossRows, randomRows,
                          linalgRows, imageRows, bitwiseRows}) {
    rows(t);
  }
}

}  // namespace dodiff::test
