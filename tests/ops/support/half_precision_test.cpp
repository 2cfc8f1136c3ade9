// A builder that is made of several nodes rounds halves once, at its end.

#include <dodiff/dodiff.h>

#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

using Operands = const std::vector<SDVariable>&;

struct Builder {
  std::string name;
  std::vector<Sizes> shapes;
  SDVariable (*build)(Operands);
  /// Where it can, this is wide enough for an inner step to overflow f16.
  Domain domain = {-3, 3};
};

constexpr Domain kLarge = {-200, 200};
constexpr Domain kShares = {0.05, 0.95};

/// The result, and then the gradients of its sum.
std::vector<Tensor> resultsOf(const Builder& builder, DType valuesType, DType dtype) {
  SameDiff sd;
  std::vector<SDVariable> operands;
  for (const Sizes& shape : builder.shapes) {
    const Tensor values = randomTensor(valuesType, shape, operands.size(), builder.domain);
    operands.push_back(sd.var("x" + std::to_string(operands.size()), values.castTo(dtype)));
  }
  const SDVariable y = builder.build(operands);
  sd.setCompileOptions({.optimize = false});
  std::vector<Tensor> results = {sd.outputSingle({}, y)};
  for (const auto& [name, gradient] : sd.calculateGradients({}, y, operands)) results.push_back(gradient);
  return results;
}

const Sizes kMatrix = {8, 6};
const std::vector<Sizes> kOne = {kMatrix};
const std::vector<Sizes> kTwo = {kMatrix, kMatrix};

const std::vector<Builder> kBuilders = {
    {"leakyRelu", kOne, [](Operands x) { return nn::leakyRelu(x[0], 0.3); }},
    {"selu", kOne, [](Operands x) { return nn::selu(x[0]); }},
    {"celu", kOne, [](Operands x) { return nn::celu(x[0], 0.7); }},
    {"swish", kOne, [](Operands x) { return nn::swish(x[0]); }},
    {"mish", kOne, [](Operands x) { return nn::mish(x[0]); }},
    {"softsign", kOne, [](Operands x) { return nn::softsign(x[0]); }},
    {"hardSigmoid", kOne, [](Operands x) { return nn::hardSigmoid(x[0]); }},
    {"hardSwish", kOne, [](Operands x) { return nn::hardSwish(x[0]); }},
    {"tanhGelu", kOne, [](Operands x) { return nn::tanhGelu(x[0]); }},
    {"rsqrt", kOne, [](Operands x) { return rsqrt(x[0]); }, kShares},
    {"softmaxDerivative", kTwo, [](Operands x) { return nn::softmaxDerivative(x[0], x[1]); }},
    {"linear", {kMatrix, {6, 4}, {4}}, [](Operands x) { return nn::linear(x[0], x[1], x[2]); }, kLarge},
    {"conv", {{1, 2, 9}, {3, 2, 3}, {3}}, [](Operands x) { return cnn::conv(x[0], x[1], x[2]); }, kLarge},
    {"deconv", {{1, 2, 9}, {2, 3, 3}, {3}}, [](Operands x) { return cnn::deconv(x[0], x[1], x[2]); }, kLarge},
    {"separableConv2d",
     {{1, 2, 4, 4}, {2, 1, 2, 2}, {3, 2, 1, 1}},
     [](Operands x) { return cnn::separableConv2d(x[0], x[1], x[2]); }},
    {"einsum", {kMatrix, {6, 6}, {6, 3}}, [](Operands x) { return einsum("ij,jk,kl", x); }},
    {"cross", {{9, 3}, {9, 3}}, [](Operands x) { return linalg::cross(x[0], x[1]); }, {250, 300}},
    {"lstsq", kTwo, [](Operands x) { return linalg::lstsq(x[0], x[1]); }},
    {"stft", {{16}, {4}}, [](Operands x) { return dsp::stft(x[0], x[1], 2); }},
    {"meanSquaredError", kTwo, [](Operands x) { return loss::meanSquaredError(x[0], x[1]); }, kLarge},
    {"huberLoss", kTwo, [](Operands x) { return loss::huberLoss(x[0], x[1], {}, LossReduce::none, 0.7); }},
    {"logLoss", kTwo, [](Operands x) { return loss::logLoss(x[0], x[1], {}, LossReduce::none); }, kShares},
    {"sigmoidCrossEntropy", kTwo,
     [](Operands x) { return loss::sigmoidCrossEntropy(x[0], x[1], {}, LossReduce::none); }},
    {"logPoissonFull", kTwo, [](Operands x) { return loss::logPoissonFull(x[0], x[1], {}, LossReduce::none); }, {1, 9}},
    {"meanPairwiseSquaredError", kTwo, [](Operands x) { return loss::meanPairwiseSquaredError(x[0], x[1]); }, kLarge},
    {"weighted", kTwo, [](Operands x) { return loss::weighted(x[0], x[1], LossReduce::mean); }, {300, 400}},
    {"softmaxCrossEntropy", kTwo, [](Operands x) { return loss::softmaxCrossEntropy(x[0], x[1], LossReduce::sum); }},
    {"sparseSoftmaxCrossEntropy",
     {kMatrix, {6}},
     [](Operands x) {
       return loss::sparseSoftmaxCrossEntropy(x[0], argmin(x[0], 1), LossReduce::none, {.classWeights = x[1]});
     }},
    {"squaredNorm", kOne, [](Operands x) { return squaredNorm(x[0], {1}); }},
    {"clipByNorm", kOne, [](Operands x) { return clipByNorm(x[0], 1e5); }, {30000, 60000}},
    {"dot", kTwo, [](Operands x) { return dot(x[0], x[1], {1}); }, {-300, 300}},
    {"cosineDistance", kTwo, [](Operands x) { return cosineDistance(x[0], x[1], {1}); }, {2, 3}},
    {"euclideanDistance", kTwo, [](Operands x) { return euclideanDistance(x[0], x[1], {1}); }},
    {"shannonEntropy", kOne, [](Operands x) { return shannonEntropy(x[0], {1}); }, kShares},
    {"rotaryEmbedding", {kMatrix, {8, 3}, {8, 3}}, [](Operands x) { return nn::rotaryEmbedding(x[0], x[1], x[2]); }},
    {"multiHeadDotProductAttention",
     {{1, 4, 3}, {1, 5, 3}, {1, 5, 3}, {2, 2, 3}, {2, 2, 3}, {2, 2, 3}, {4, 3}},
     [](Operands x) { return nn::multiHeadDotProductAttention(x[0], x[1], x[2], {x[3], x[4], x[5], x[6]}); }},
    {"gru",
     {{4, 2, 3}, {3, 6}, {2, 6}, {2, 2}},
     [](Operands x) { return rnn::gru(x[0], {x[1], x[2]}, {.initialHidden = x[3]}).sequence; }},
    {"lstmLayer",
     {{4, 2, 3}, {3, 8}, {2, 8}, {6}},
     [](Operands x) { return rnn::lstmLayer(x[0], {x[1], x[2]}, {}, {.peepholes = x[3]}).cell; }},
    {"lstmCell",
     {{2, 3}, {2, 2}, {2, 2}, {5, 8}},
     [](Operands x) { return rnn::lstmCell(x[0], x[1], x[2], {x[3]}).hidden; }},
    {"gruCell", {{2, 3}, {2, 2}, {5, 4}, {5, 2}}, [](Operands x) { return rnn::gruCell(x[0], x[1], {x[2], x[3]}); }},
    {"sru", {{4, 2, 3}, {3, 9}, {6}}, [](Operands x) { return rnn::sru(x[0], {}, {x[1], x[2]}).sequence; }},
    {"l2Loss", {{2}}, [](Operands x) { return loss::l2Loss(x[0]); }, {200, 250}},
};

}  // namespace

TEST_CASE("a builder on halves gives the rounded results and gradients of the builder on f32", "[ops][halves]") {
  for (const Builder& builder : kBuilders) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      CAPTURE(builder.name, toString(dtype));
      const std::vector<Tensor> actual = resultsOf(builder, dtype, dtype);
      const std::vector<Tensor> wide = resultsOf(builder, dtype, DType::f32);
      for (size_t i = 0; i < wide.size(); ++i) CHECK_THAT(actual.at(i), equalTo(wide[i].castTo(dtype)));
    }
  }
}

TEST_CASE("a builder that rounds only once stays on halves", "[ops][halves]") {
  SameDiff sd;
  nn::linear(sd.placeHolder("x", DType::f16, {2, 2}), sd.var("w", DType::f16, {2, 2}), {});
  CHECK(sd.variables(VariableType::array).size() == 1);
}

TEST_CASE("an activation of a layer on halves may hold halves of its own", "[ops][halves]") {
  SameDiff sd;
  const auto matrix = [&](const std::string& name, double x) {
    return sd.var(name, Tensor::full(DType::f16, {1, 1}, x));
  };
  const SDVariable slope = matrix("slope", 0.5);
  const rnn::Result result = rnn::simpleRnn(expandDims(matrix("x", -3), {0}), {matrix("w", 2), matrix("r", 1)}, {},
                                            [&](const SDVariable& sums) { return nn::prelu(sums, slope); });
  CHECK_THAT(sd.outputSingle({}, result.hidden), equalTo(Tensor::full(DType::f16, {1, 1}, -3)));
}

TEST_CASE("the gradient of one op on halves does not overflow between its steps", "[ops][halves]") {
  SameDiff sd;
  const SDVariable x = sd.var("x", Tensor::full(DType::f16, {1}, 512));
  // The slope is 4096 / (x² + 1).
  CHECK_THAT(sd.calculateGradients({}, atan(x) * 4096, {x}).at("x"), equalTo(Tensor::full(DType::f16, {1}, 1.0 / 64)));
}
