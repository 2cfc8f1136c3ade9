#include "tests/fuzz/oracle.h"

#include <cmath>

#include "graph/convert.h"
#include "graph/evaluate.h"
#include "graph/fail.h"
#include "graph/random.h"
#include "tests/support/tensors.h"

namespace dodiff::test {
namespace {

constexpr int kNoisyRuns = 24;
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

class NoisyRun {
 public:
  NoisyRun(uint64_t seed, DType finest) : random_(seed), leastNoise_(noiseOf(finest)), isGentle_(seed % 2 == 0) {}

  std::vector<Tensor> operator()(const Graph& graph, std::span<const Tensor> inputs) {
    return evaluate(graph, inputs, [&](const Node& node, std::span<const Tensor> operands) {
      const auto inRegion = [&](const Region& region, std::span<const Tensor> given) {
        return (*this)(*region, given);
      };
      std::vector<Tensor> results = evaluateNode(graph, node, operands, inRegion);
      for (Tensor& result : results) {
        if (isFloat(result.dataType()) && !node.op->view) result = disturbed(result);
      }
      return results;
    });
  }

 private:
  /// An element may be what is left of terms as large as its neighbours. A gentle run leaves zeros as they are.
  Tensor disturbed(const Tensor& tensor) {
    std::vector<double> numbers = toVector<double>(tensor);
    const double neighbours = isGentle_ ? 0 : typicalMagnitude(numbers);
    for (double& number : numbers) {
      const double noise = std::max(noiseOf(tensor.dataType()), leastNoise_) * ((2 * random_.uniform(draws_++)) - 1);
      if (std::isfinite(number)) number += noise * (std::fabs(number) + neighbours);
    }
    return tensorOf(tensor.dataType(), tensor.shape(), numbers);
  }

  RandomStream random_;
  double leastNoise_;
  bool isGentle_;
  uint64_t draws_ = 0;
};

}  // namespace

void Oracle::measureSpreads() {
  Graph& graph = function_.graph();
  graph.setOutputs(graph.idsOf(function_.outputs));
  TensorMap feeds = function_.feeds();
  std::vector<Tensor> inputs;
  for (const ValueId input : graph.inputs()) inputs.push_back(feeds[graph.name(input)]);
  for (const Tensor& result : expected_) spreads_.emplace_back(result.size() + 1);
  for (int seed = 0; seed < kNoisyRuns; ++seed) {
    std::vector<Tensor> noisy(expected_.size());
    try {
      noisy = NoisyRun(seed, finest_)(graph, inputs);
    } catch (const Error&) {
      continue;  // The noise has led an index astray, or given two values that belong together other sizes.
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

std::string Oracle::mismatch(const std::vector<Tensor>& actual) {
  for (size_t i = 0; i < expected_.size(); ++i) {
    const std::string problem = difference(actual.at(i), expected_[i]);
    if (problem.empty()) continue;
    if (spreads_.empty()) measureSpreads();
    if (std::isinf(spreads_[i].back())) continue;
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
