#include "tests/fuzz/oracle.h"

#include <algorithm>
#include <cmath>

#include "graph/evaluate.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/random.h"
#include "tests/support/finite_differences.h"
#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

constexpr int kNoisyRuns = 25;
/// With noise, a loop may never meet its condition.
constexpr int kMostSteps = 20000;
/// The roundings within one op, such as those of a long sum, add up to more than the noise on its result.
constexpr double kMargin = 8;

double noiseOf(DType dtype) {
  if (dtype == DType::f64) return 0x1p-49;
  return dtype == DType::f32 ? 0x1p-21 : (dtype == DType::f16 ? 0x1p-9 : 0x1p-6);
}

double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::fabs(a - b) : kInf;
}

double typicalMagnitude(const std::vector<double>& numbers) {
  double total = 0;
  for (const double number : numbers) total += std::isfinite(number) ? std::fabs(number) : 0;
  return total / static_cast<double>(std::max<size_t>(numbers.size(), 1));
}

/// Whether some of these magnitudes, one for each rank of a matrix, may be 0 but for rounding.
bool lacksRank(const std::vector<double>& magnitudes, DType dtype) {
  const double rounding = kMargin * noiseOf(dtype) * typicalMagnitude(magnitudes);
  return std::ranges::any_of(magnitudes, [&](double magnitude) { return std::fabs(magnitude) <= rounding; });
}

/// The manual leaves open what padding makes of a weight that is not finite, and the vectors of a singular matrix.
bool isLeftOpen(const Node& node, std::span<const Tensor> operands, const std::vector<Tensor>& results) {
  const std::string& op = node.op->name;
  if (op == "conv" || op == "deconv" || op == "conv_weights") return !allFinite(operands[1]);
  if (op == "svd") return lacksRank(toVector<double>(results[1]), results[1].dataType());
  return op == "qr" && lacksRank(diagonalsOf(results[1]), results[1].dataType());
}

bool isResizeOfFreeSizes(const Graph& graph, const Node& node) {
  if (node.op->name != "resize" && node.op->name != "unresize") return false;
  const auto isFed = [&](ValueId input) { return !graph.value(input).constant; };
  return !graph.type(node.inputs[0]).isConcrete() || std::any_of(node.inputs.begin() + 1, node.inputs.end(), isFed);
}

/// Whether `unique` meets many computed numbers that differ only by rounding. Each pair that merges moves all later
/// results, so there are more outcomes than noisy runs.
bool hasCloseCalls(const Graph& graph, const Node& node, std::span<const Tensor> operands) {
  if (node.op->name != "unique_indices" || !isFloat(operands[0].dataType()) || graph.producer(node.inputs[0]).isLeaf())
    return false;
  std::vector<double> numbers = toVector<double>(operands[0]);
  std::erase_if(numbers, [](double number) { return !std::isfinite(number); });
  std::ranges::sort(numbers);
  int pairs = 0;
  for (size_t i = 1; i < numbers.size(); ++i) {
    const double gap = numbers[i] - numbers[i - 1];
    pairs += gap > 0 && gap < noiseOf(operands[0].dataType()) * std::fabs(numbers[i]) ? 1 : 0;
  }
  return pairs > kNoisyRuns;
}

/// These round nothing, and their gradients look for the element that equals the result.
bool picksElement(const Node& node) { return node.op->name == "max" || node.op->name == "min"; }

bool testsFloatsForEquality(const Node& node, std::span<const Tensor> operands) {
  return (node.op->name == "eq" || node.op->name == "neq") && isFloat(operands[0].dataType());
}

/// Without the last bits, in which two ways to compute one number may or may not agree.
Tensor withoutNoisyBits(const Tensor& tensor) {
  std::vector<double> numbers = toVector<double>(tensor);
  for (double& number : numbers) {
    if (!std::isnormal(number)) continue;
    const double grid = std::scalbn(kMargin * noiseOf(tensor.dataType()), std::ilogb(number) + 1);
    number = std::round(number / grid) * grid;
  }
  return tensorOf(tensor.dataType(), tensor.shape(), numbers);
}

enum class Manner : uint8_t {
  gentle,  ///< Leaves zeros and copies as they are.
  harsh,
  rounding,  ///< Makes close numbers equal, as noise hardly ever does. One such run is enough.
};

class NoisyRun {
 public:
  NoisyRun(uint64_t seed, Oracle::Subject subject)
      : random_(seed), subject_(subject), manner_(seed == 0 ? Manner::rounding : static_cast<Manner>(seed % 2)) {}

  bool hasMetOpenOp() const { return hasMetOpenOp_; }

  std::vector<Tensor> operator()(const Graph& graph, std::span<const Tensor> inputs) {
    return evaluate(graph, inputs,
                    [&](const Node& node, std::span<const Tensor> operands) { return runNode(graph, node, operands); });
  }

 private:
  std::vector<Tensor> runNode(const Graph& graph, const Node& node, std::span<const Tensor> operands) {
    const auto inRegion = [&](const Region& region, std::span<const Tensor> given) {
      if (++steps_ > kMostSteps) fail("it takes too many steps");
      return (*this)(*region, given);
    };
    if (manner_ == Manner::rounding && testsFloatsForEquality(node, operands)) {
      return evaluateNode(graph, node, mapped(operands, withoutNoisyBits), inRegion);
    }
    std::vector<Tensor> results = evaluateNode(graph, node, operands, inRegion);
    const bool isCoarse = subject_ == Oracle::Subject::exported && isResizeOfFreeSizes(graph, node);
    const bool isOpen = isLeftOpen(node, operands, results) || (isCoarse && !allFinite(operands[0]));
    const bool isExact =
        node.op->view || picksElement(node) || (manner_ == Manner::gentle && node.op->traits.movesData);
    hasMetOpenOp_ = hasMetOpenOp_ || isOpen;
    for (Tensor& result : results) {
      const DType dtype = result.dataType();
      if (isOpen) result = Tensor::full(dtype, result.shape(), manner_ == Manner::gentle ? kNan : 1);
      if (isFloat(dtype) && !isExact)
        result = disturbed(result, std::max(noiseOf(dtype), isCoarse ? noiseOf(DType::f32) : 0));
    }
    return results;
  }

  /// An element may be what is left of terms as large as its neighbours.
  Tensor disturbed(const Tensor& tensor, double noise) {
    std::vector<double> numbers = toVector<double>(tensor);
    const double neighbours = manner_ == Manner::gentle ? 0 : typicalMagnitude(numbers);
    const double grid = std::exp2(std::ceil(std::log2(noise * neighbours)));
    for (double& number : numbers) {
      if (!std::isfinite(number)) continue;
      if (manner_ == Manner::rounding && grid > 0) {
        number = std::round(number / grid) * grid;
      } else {
        number += noise * ((2 * random_.uniform(draws_++)) - 1) * (std::fabs(number) + neighbours);
      }
    }
    return tensorOf(tensor.dataType(), tensor.shape(), numbers);
  }

  RandomStream random_;
  Oracle::Subject subject_;
  Manner manner_;
  bool hasMetOpenOp_ = false;
  uint64_t draws_ = 0;
  int steps_ = 0;
};

}  // namespace

void Oracle::measureSpreads() {
  Graph& graph = function_.graph();
  function_.evaluate([&](const Node& node, std::span<const Tensor> operands) {
    isUndecided_ = isUndecided_ || hasCloseCalls(graph, node, operands);
    return evaluateNode(graph, node, operands, evaluateRegion);
  });
  TensorMap feeds = function_.feeds();
  std::vector<Tensor> inputs;
  for (const ValueId input : graph.inputs()) inputs.push_back(feeds[graph.name(input)]);
  for (const Tensor& result : expected_) spreads_.emplace_back(result.size() + 1);
  for (int seed = 0; seed < kNoisyRuns; ++seed) {
    std::vector<Tensor> noisy(expected_.size());
    NoisyRun run(seed, subject_);
    try {
      noisy = run(graph, inputs);
    } catch (const Error&) {
      ++failedRuns_;  // The noise has led an index astray, or given two values that belong together other sizes.
      isUndecided_ = isUndecided_ || run.hasMetOpenOp() || failedRuns_ == kNoisyRuns;
      continue;
    }
    for (size_t i = 0; i < noisy.size(); ++i) {
      const std::vector<double> moved = toVector<double>(noisy[i]);
      const std::vector<double> exact = toVector<double>(expected_[i]);
      // The last entry is that of the shape.
      if (noisy[i].shape() != expected_[i].shape()) std::ranges::fill(spreads_[i], kInf);
      for (size_t j = 0; j < std::min(moved.size(), exact.size()); ++j) {
        spreads_[i][j] = std::max(spreads_[i][j], distance(moved[j], exact[j]));
      }
    }
  }
}

std::string Oracle::mismatch(const std::function<std::vector<Tensor>()>& run) {
  std::vector<Tensor> actual;
  try {
    actual = run();
  } catch (const Error&) {
    if (spreads_.empty()) measureSpreads();
    if (failedRuns_ > 0) return "";
    throw;
  }
  for (size_t i = 0; i < expected_.size(); ++i) {
    const std::string problem = difference(actual.at(i), expected_[i]);
    if (problem.empty()) continue;
    if (spreads_.empty()) measureSpreads();
    if (isUndecided_ || std::isinf(spreads_[i].back())) continue;
    const std::string name = function_.outputs[i].name();
    if (Type::of(actual[i]) != Type::of(expected_[i])) return fmt::format("{}: {}", name, problem);
    const std::vector<double> given = toVector<double>(actual[i]);
    const std::vector<double> exact = toVector<double>(expected_[i]);
    const auto [relative, absolute] = toleranceOf(actual[i].dataType());
    for (size_t j = 0; j < exact.size(); ++j) {
      const double rounding = std::isfinite(exact[j]) ? absolute + (relative * std::fabs(exact[j])) : 0;
      if (distance(given[j], exact[j]) <= rounding + (kMargin * spreads_[i][j])) continue;
      return fmt::format("{}: element {} is {}, not {} give or take {:.3}", name, j, given[j], exact[j],
                         spreads_[i][j]);
    }
  }
  return "";
}

}  // namespace dodiff::test
