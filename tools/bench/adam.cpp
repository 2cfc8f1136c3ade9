// A training step that is nearly all Adam's update, against the same work as one compiled, threaded SIMD loop.

#include <cmath>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

/// Minimizes the dot product of the weights and `x`, which is therefore the gradient.
class CompiledAdam {
 public:
  explicit CompiledAdam(const Tensor& x) : x_(x), w_(zerosLike(x)), mean_(zerosLike(x)), meanSquare_(zerosLike(x)) {}

  /// Returns the loss before the update.
  float step() {
    const double t = ++steps_;
    const auto rate = static_cast<float>(kSettings.learningRate * std::sqrt(1 - std::pow(kSettings.beta2, t)) /
                                         (1 - std::pow(kSettings.beta1, t)));
    const float* g = x_.values<float>().data();
    float* w = w_.mutableValues<float>().data();
    float* m = mean_.mutableValues<float>().data();
    float* v = meanSquare_.mutableValues<float>().data();
    const int64_t count = x_.size();
    float loss = 0;
#pragma omp parallel for simd reduction(+ : loss) firstprivate(g, w, m, v, rate)
    for (int64_t i = 0; i < count; ++i) {
      loss += w[i] * g[i];
      m[i] = decayed(m[i], g[i], kSettings.beta1);
      v[i] = decayed(v[i], g[i] * g[i], kSettings.beta2);
      w[i] -= rate * m[i] / (std::sqrt(v[i]) + static_cast<float>(kSettings.epsilon));
    }
    return loss;
  }

  static constexpr Adam kSettings{};

 private:
  static Tensor zerosLike(const Tensor& x) { return Tensor::zeros(DType::f32, x.shape()); }
  static float decayed(float average, float value, double decay) {
    return (average * static_cast<float>(decay)) + (value * static_cast<float>(1 - decay));
  }

  Tensor x_;
  Tensor w_;
  Tensor mean_;
  Tensor meanSquare_;
  double steps_ = 0;
};

void raceAdam(int64_t weights) {
  SameDiff sd;
  TensorMap data;
  const SDVariable x = randomInput(sd, data, "x", {1, weights});
  sd.setLossVariables({sum(sd.var("w", DType::f32, {1, weights}) * x)});
  sd.setTrainingConfig({.updater = CompiledAdam::kSettings, .batchSize = 1, .shuffle = false});
  CompiledAdam compiled(data.at("x"));

  compiled.step();
  const double lossRatio = sd.fit(data, 2).stepLosses.back() / compiled.step();
  if (std::abs(lossRatio - 1) > 1e-3) throw Error("fit and the compiled loop disagree about the second step's loss");

  const std::vector<Timing> timings = race({[&] { sd.fit(data); }, [&] { compiled.step(); }});
  report("one step of fit, " + std::to_string(weights) + " weights", timings[0]);
  report("compiled loop", timings[1]);
  reportAtMost("fit over the compiled loop", timings[0].median / timings[1].median, 1.2);
}

const Benchmark kAdam("adam", [] {
  for (const int64_t weights : {1 << 18, 1 << 20, 1 << 23}) raceAdam(weights);
});

}  // namespace
}  // namespace dodiff::bench
