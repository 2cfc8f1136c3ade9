// Updaters, regularization and clipping, against their formulas on plain numbers.

#include <algorithm>
#include <array>
#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>
#include <dodiff/reduce.h>

#include "tests/runtime/training/models.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

/// One weight, with all that any updater remembers about it.
struct Scalar {
  double mHat() const { return m / (1 - std::pow(0.9, t)); }
  double vCorrection() const { return 1 - std::pow(0.999, t); }

  double w;
  double g = 0;
  double t = 0;
  /// The moving averages with Adam's decays.
  double m = 0;
  double v = 0;
  double a = 0;
  double b = 0;
};

/// Returns what to subtract.
using Formula = double (*)(Scalar&);

/// The gradients grow and shrink, so that a running maximum differs from the latest value.
const std::vector<std::array<double, 2>> kTargets = {{3, 2}, {0.4, -1}, {-2, -0.9}, {0.5, 5}, {0.3, -1}, {0.3, -1}};

void checkTrajectory(const TrainingConfig& config, Formula formula) {
  CAPTURE(toSettings(config));
  for (const DType dtype : {DType::f64, DType::f32}) {
    SameDiff sd = bowl(config, dtype);
    std::array scalars = {Scalar{0.5}, Scalar{-1}};
    for (const auto& target : kTargets) {
      sd.fitBatch({{"x", f64({1, 2}, {target[0], target[1]})}});
      for (size_t i = 0; Scalar& s : scalars) {
        s.g = 2 * (s.w - target[i++]);
        s.t += 1;
        s.m = (0.9 * s.m) + (0.1 * s.g);
        s.v = (0.999 * s.v) + (0.001 * s.g * s.g);
        s.w -= formula(s);
      }
      CHECK_THAT(sd.getVariable("w").getArr(), CloseTo(tensorOf(dtype, {2}, {scalars[0].w, scalars[1].w})));
    }
  }
}

/// Variables whose gradients are [3, -4] and [12] times `scale`, after one step of SGD at rate 1 from 0.
Tensor afterClipping(TrainingConfig config, double scale = 1, DType dtype = DType::f32) {
  SameDiff sd;
  const SDVariable a = sd.var("a", dtype, {2});
  const SDVariable b = sd.var("b", dtype, {});
  sd.setLossVariables({a * sd.constant(tensorOf(dtype, {2}, {3 * scale, -4 * scale})), b * (12 * scale)});
  config.updater = Sgd{1};
  sd.setTrainingConfig(config);
  sd.fit({});
  const Tensor first = a.getArr().castTo(DType::f32);
  return f32({first.values<float>()[0], first.values<float>()[1], b.getArr().item<double>()});
}

}  // namespace

// The epsilons are large, so that it shows where each one goes.
TEST_CASE("each updater follows its formula", "[training]") {
  checkTrajectory({Sgd{0.1}}, [](Scalar& s) { return 0.1 * s.g; });
  checkTrajectory({NoOp{}}, [](Scalar& s) { return s.g; });
  checkTrajectory({Nesterovs{0.1, 0.8}}, [](Scalar& s) {
    const double before = std::exchange(s.a, (0.8 * s.a) - (0.1 * s.g));
    return (0.8 * before) - (1.8 * s.a);
  });
  checkTrajectory({Adam{.learningRate = 0.1, .epsilon = 0.01}},
                  [](Scalar& s) { return 0.1 * std::sqrt(s.vCorrection()) * s.mHat() / (std::sqrt(s.v) + 0.01); });
  checkTrajectory({AdamW{.learningRate = 0.1, .epsilon = 0.01, .weightDecay = 0.2}}, [](Scalar& s) {
    return 0.1 * ((s.mHat() / (std::sqrt(s.v / s.vCorrection()) + 0.01)) + (0.2 * s.w));
  });
  checkTrajectory({AdaMax{.learningRate = 0.1, .beta2 = 0.5, .epsilon = 0.01}}, [](Scalar& s) {
    s.a = std::max(0.5 * s.a, std::abs(s.g));
    return 0.1 * s.mHat() / (s.a + 0.01);
  });
  checkTrajectory({Nadam{.learningRate = 0.01, .epsilon = 0.01}}, [](Scalar& s) {
    return 0.01 * ((0.9 * s.mHat()) + (0.1 * s.g / (1 - std::pow(0.9, s.t)))) / (std::sqrt(s.v) + 0.01);
  });
  checkTrajectory({AMSGrad{.learningRate = 0.1, .beta2 = 0.5, .epsilon = 0.01}}, [](Scalar& s) {
    s.a = (s.a + (s.g * s.g)) / 2;
    s.b = std::max(s.b, s.a);
    return 0.1 * std::sqrt(1 - std::pow(0.5, s.t)) * s.mHat() / (std::sqrt(s.b) + 0.01);
  });
  checkTrajectory({AdaBelief{.learningRate = 0.1, .epsilon = 0.01}}, [](Scalar& s) {
    s.a = (0.999 * s.a) + (0.001 * (s.g - s.m) * (s.g - s.m)) + 0.01;
    return 0.1 * std::sqrt(s.vCorrection()) * s.mHat() / (std::sqrt(s.a) + 0.01);
  });
  checkTrajectory({AdaGrad{0.1, 0.01}}, [](Scalar& s) {
    s.a += s.g * s.g;
    return 0.1 * s.g / (std::sqrt(s.a + 0.01) + 0.01);
  });
  checkTrajectory({AdaDelta{.rho = 0.8, .epsilon = 0.01}}, [](Scalar& s) {
    s.a = (0.8 * s.a) + (0.2 * s.g * s.g);
    const double delta = std::sqrt(s.b + 0.01) / std::sqrt(s.a + 0.01) * s.g;
    s.b = (0.8 * s.b) + (0.2 * delta * delta);
    return delta;
  });
  checkTrajectory({RmsProp{0.1, 0.8, 0.01}}, [](Scalar& s) {
    s.a = (0.8 * (s.t == 1 ? 0.01 : s.a)) + (0.2 * s.g * s.g);
    return 0.1 * s.g / (std::sqrt(s.a) + 0.01);
  });
}

TEST_CASE("L1 and L2 go through the updater, and weight decay goes around it", "[training]") {
  checkTrajectory({.updater = AdaGrad{0.1, 0}, .l1 = 0.3, .l2 = 0.7}, [](Scalar& s) {
    const double g = s.g + std::copysign(0.3, s.w) + (0.7 * s.w);
    return 0.1 * g / std::sqrt(s.a += g * g);
  });
  checkTrajectory({.updater = AdaGrad{0.1, 0}, .weightDecay = 0.5},
                  [](Scalar& s) { return 0.1 * ((s.g / std::sqrt(s.a += s.g * s.g)) + (0.5 * s.w)); });
  checkTrajectory({.updater = Sgd{0.1}, .weightDecay = 0.5, .decayFollowsRate = false},
                  [](Scalar& s) { return (0.1 * s.g) + (0.5 * s.w); });
  checkTrajectory({.updater = Sgd{0.1}, .l1 = 1, .l2 = 1, .weightDecay = 1, .unregularized = {"b", "w*"}},
                  [](Scalar& s) { return 0.1 * s.g; });
}

TEST_CASE("the schedule and the warm-up scale the update and the decay", "[training]") {
  checkTrajectory(
      {.updater = Sgd{0.2}, .schedule = schedule::Exponential{0.5}, .warmUpSteps = 4, .weightDecay = 0.5},
      [](Scalar& s) { return 0.2 * std::pow(0.5, s.t - 1) * std::min(s.t / 4, 1.0) * (s.g + (0.5 * s.w)); });
}

TEST_CASE("gradients are clipped by value, by norm, or by their joint norm", "[training]") {
  CHECK_THAT(afterClipping({.clipValue = 3.5}), CloseTo(f32({-3, 3.5, -3.5})));
  CHECK_THAT(afterClipping({.clipNorm = 1}), CloseTo(f32({-0.6, 0.8, -1})));
  CHECK_THAT(afterClipping({.clipNorm = 6}), CloseTo(f32({-3, 4, -6})));
  CHECK_THAT(afterClipping({.clipGlobalNorm = 6.5}), CloseTo(f32({-1.5, 2, -6})));
  CHECK_THAT(afterClipping({.clipGlobalNorm = 14}), CloseTo(f32({-3, 4, -12})));
}

TEST_CASE("clipping takes a norm whose square, or which itself, is out of range", "[training]") {
  for (const auto& [dtype, scale] : {std::pair{DType::f32, 1e19}, {DType::f32, 2.8e37}, {DType::f64, 1.4e307}}) {
    CHECK_THAT(afterClipping({.clipNorm = 1}, scale, dtype), CloseTo(f32({-0.6, 0.8, -1})));
    CHECK_THAT(afterClipping({.clipGlobalNorm = 13e-9}, scale, dtype), CloseTo(f32({-3e-9, 4e-9, -12e-9}), {1e-6, 0}));
  }
  CHECK_THAT(afterClipping({.clipGlobalNorm = 13e-31}, 1e-30), CloseTo(f32({-3e-31, 4e-31, -12e-31}), {1e-6, 0}));
  CHECK_THAT(afterClipping({.clipGlobalNorm = 1}, 1e-30), equalTo(f32({-3e-30, 4e-30, -12e-30})));
  CHECK_THAT(afterClipping({.clipNorm = 1, .clipGlobalNorm = 1}, 0), equalTo(f32({0, 0, 0})));
  CHECK_THAT(afterClipping({.clipValue = 2, .clipNorm = 8, .clipGlobalNorm = std::sqrt(3)}, 1e30),
             CloseTo(f32({-1, 1, -1})));
}

TEST_CASE("changes that are too small for a half add up", "[training]") {
  SameDiff sd;
  const SDVariable w = sd.var("w", tensorOf(DType::bf16, {1}, {1}));
  sd.setLossVariables({w});
  sd.setTrainingConfig({Sgd{1.0 / 1024}});
  sd.fit({}, 128);
  CHECK_THAT(w.getArr(), equalTo(tensorOf(DType::bf16, {1}, {0.875})));
}

TEST_CASE("a variable that is unfrozen late starts its own count of updates", "[training]") {
  SameDiff sd;
  const SDVariable late = sd.var("late", f64({}, {0}));
  sd.setLossVariables({sd.var("early", f64({}, {0})), late});
  sd.setTrainingConfig({Adam{.learningRate = 0.5, .epsilon = 0}});
  sd.freeze({late});
  sd.fit({}, 10);
  sd.unfreeze({late});
  sd.fit({});
  CHECK_THAT(late.getArr(), CloseTo(f64({}, {-0.5})));
}

TEST_CASE("a variable keeps its updater state while it is frozen under another kind of updater", "[training]") {
  const auto twoBowls = [] {
    SameDiff sd;
    sd.setLossVariables({square(sd.var("a", f64({}, {1}))), square(sd.var("b", f64({}, {1})))});
    return sd;
  };
  const auto trainOnly = [](SameDiff& sd, const std::string& name, const Updater& updater) {
    sd.setTrainingConfig({updater});
    sd.freeze({"*"});
    sd.unfreeze({name});
    sd.fit({}, 2);
  };
  const ScratchFolder folder;
  SameDiff inTurns = twoBowls();
  for (int turn = 0; turn < 2; ++turn) {
    trainOnly(inTurns, "a", Adam{0.1});
    trainOnly(inTurns, "b", RmsProp{});
    inTurns.saveCheckpoint(folder.path() / "run.ddg");
    inTurns = SameDiff::load(folder.path() / "run.ddg");
  }
  SameDiff inRows = twoBowls();
  for (int turn = 0; turn < 2; ++turn) trainOnly(inRows, "a", Adam{0.1});
  for (int turn = 0; turn < 2; ++turn) trainOnly(inRows, "b", RmsProp{});
  checkSame(weightsOf(inTurns), weightsOf(inRows));

  // Both kinds have a "v", but it does not pass from one to the other.
  inRows.resetTraining();
  for (SameDiff* sd : {&inTurns, &inRows}) trainOnly(*sd, "a", RmsProp{});
  checkSame(weightsOf(inTurns), weightsOf(inRows));
}

TEST_CASE("the updater's state flushes denormals, and nothing else does", "[training]") {
  SameDiff sd;
  const SDVariable w = sd.var("w", f32({1}, {0}));
  const SDVariable x = sd.placeHolder("x", DType::f32, {"batch"});
  sd.setLossVariables({(w + 0.5) * x});
  // A velocity of 1e-40 would still move the weight.
  sd.setTrainingConfig({Nesterovs{1e-20}});
  sd.fitBatch({{"x", f32({1}, {1e-20})}});
  CHECK_THAT(w.getArr(), equalTo(f32({1}, {0})));
  CHECK(sd.fitBatch({{"x", f32({1}, {0x1p-130})}}) == 0x1p-131);
  const volatile float least = std::numeric_limits<float>::min();
  CHECK(least / 2 > 0);
}
