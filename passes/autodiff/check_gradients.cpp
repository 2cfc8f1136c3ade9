#include <cmath>
#include <numeric>

#include <dodiff/grad.h>

#include "graph/copy.h"
#include "graph/evaluate.h"
#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "graph/tensor/random.h"
#include "graph/walk.h"
#include "ops/control_flow/body.h"
#include "passes/autodiff/differentiate.h"
#include "passes/specialize/extract_and_fold.h"

namespace dodiff {
namespace {

using Numbers = std::vector<double>;

double dot(const Numbers& a, const Numbers& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

Tensor shapedLike(const Tensor& like, const Numbers& numbers) {
  return Tensor::from<double>(like.shape(), numbers).castTo(like.dataType());
}

/// Uniform from -1 to 1.
Tensor randomLike(const Tensor& like, const RandomStream& stream) {
  Numbers numbers(static_cast<size_t>(like.size()));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = (2 * stream.uniform(i)) - 1;
  return shapedLike(like, numbers);
}

std::vector<Tensor> valuesOf(const Graph& graph, const ValueIds& values, const TensorMap& feeds) {
  const Graph part =
      extractAndFold(graph, values, mapped(feeds, [&](const auto& feed) { return graph.resolve(feed.first); }));
  return evaluate(part, mapped(part.inputs(), [&](ValueId id) {
                    const Type& type = part.type(id);
                    const auto feed = feeds.find(part.name(id));
                    if (feed == feeds.end()) fail("input {:?} was not given; it needs {}", part.name(id), type);
                    if (!canMatch(type, Type::of(feed->second))) {
                      fail("input {:?} needs {}, but is {}", part.name(id), type, Type::of(feed->second));
                    }
                    return feed->second;
                  }));
}

/// Whether any value is f32, also in regions. Throws if one is f16 or bf16.
bool hasF32(const Graph& graph) {
  bool isF32 = false;
  for (const Node& node : graph.nodes()) {
    for (const ValueId id : node.outputs) {
      const DType dtype = graph.type(id).dtype;
      if (isFloat(dtype) && byteSize(dtype) < byteSize(DType::f32)) {
        fail("{:?} is {}, which is too coarse for finite differences; check the graph in f64", graph.name(id), dtype);
      }
      isF32 = isF32 || dtype == DType::f32;
    }
    for (const Region& region : node.regions) isF32 = hasF32(*region) || isF32;
  }
  return isF32;
}

/// The scalar function that is checked, a weighted sum of a graph's only output, and the point at which it is.
struct ScalarFunction {
  double valueAfterStep(size_t input, const Numbers& direction, double distance) const {
    std::vector<Tensor> perturbed = point;
    Numbers numbers = toVector<double>(point[input]);
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] += distance * direction[i];
    perturbed[input] = shapedLike(point[input], numbers);
    const Tensor result = evaluate(function, perturbed)[0];
    if (result.shape() != weights.shape()) fail("the result changes its shape within a step of {}", distance);
    return dot(toVector<double>(result), toVector<double>(weights));
  }

  /// The gradients with respect to the first `count` inputs, by autodiff.
  std::vector<Tensor> gradients(size_t count) const {
    Graph graph = function;
    const Variables slopes = vjp(graph.handles(graph.outputs()), graph.handles(partOf(graph.inputs(), 0, count)),
                                 Variables{graph.handle(graph.addConstant(weights))});
    graph.setOutputs(graph.idsOf(slopes));
    return evaluate(graph, point);
  }

  Graph function;
  std::vector<Tensor> point;
  Tensor weights;
};

}  // namespace

GradientCheck checkGradients(const SDVariable& y, const VariableList& variables, const TensorMap& feeds,
                             const GradientCheckOptions& options) {
  if (options.directions < 1) fail("checkGradients needs at least one direction, not {}", options.directions);
  if (options.step && !std::isnormal(*options.step)) fail("checkGradients cannot take a step of {}", *options.step);
  const Graph& graph = Graph::of(y);
  const ValueIds result = {graph.idOf(y)};
  ValueIds wrt;
  for (const ValueId id : graph.resolve(variables)) {
    if (std::ranges::count(wrt, id) == 0) wrt.push_back(id);
  }
  const auto isPerturbed = [&](ValueId id) { return std::ranges::count(wrt, id) > 0; };
  ValueIds fed = reachedInputs(graph, result, [&](ValueId id) {
    return isPerturbed(id) || graph.producer(id).is(kPlaceholder) || feeds.contains(graph.name(id));
  });
  std::erase_if(fed, isPerturbed);

  const RandomStream stream(options.seed);
  ScalarFunction checked{extract(graph, joined(wrt, fed), result), valuesOf(graph, joined(wrt, fed), feeds)};
  checked.weights = randomLike(evaluate(checked.function, checked.point)[0], stream.fork("weights"));
  // A step near the cube root of the machine epsilon balances the rounding and truncation errors of central
  // differences.
  const bool isF32 = hasF32(checked.function);
  const double step = options.step.value_or(isF32 ? 5e-3 : 1e-5);
  const double tolerance = options.tolerance.value_or(isF32 ? 1e-3 : 1e-7);

  GradientCheck check;
  const std::vector<Tensor> gradients = checked.gradients(wrt.size());
  for (size_t i = 0; i < wrt.size(); ++i) {
    const Numbers slopes = toVector<double>(gradients[i]);
    for (int trial = 0; trial < options.directions; ++trial) {
      const Numbers direction =
          toVector<double>(randomLike(checked.point[i], stream.fork(fmt::format("{} {}", i, trial))));
      const double measured =
          (checked.valueAfterStep(i, direction, step) - checked.valueAfterStep(i, direction, -step)) / (2 * step);
      const double predicted = dot(slopes, direction);
      const double allowed = tolerance * (1 + std::sqrt(dot(slopes, slopes)));
      if (std::isfinite(predicted) && std::fabs(predicted - measured) <= allowed) continue;
      check.mismatches.push_back(
          fmt::format("along a direction in {:?}, the gradient gives the slope {} and finite differences give {}",
                      graph.name(wrt[i]), predicted, measured));
      break;
    }
  }
  return check;
}

}  // namespace dodiff
