// A thousand steps of the classical Runge-Kutta method as a scan, beside a plain C++ loop.

#include <array>
#include <cmath>
#include <utility>

#include <dodiff/dodiff.h>

#include "tools/bench/bench.h"

namespace dodiff::bench {
namespace {

using Variables = std::vector<SDVariable>;

constexpr int64_t kOdeSteps = 1000;
constexpr double kStepSize = 0.01;

template <class Real, size_t n>
struct Point {
  /// Without a loop, so that the compiler keeps the coordinates in registers.
  static Point of(const auto& coordinate) {
    return [&]<size_t... i>(std::index_sequence<i...>) {
      return Point{{coordinate(i)...}};
    }(std::make_index_sequence<n>());
  }
  Point operator+(const Point& other) const {
    return of([&](size_t i) { return x[i] + other.x[i]; });
  }
  Point operator*(double factor) const {
    return of([&](size_t i) { return x[i] * static_cast<Real>(factor); });
  }

  std::array<Real, n> x;
};

template <class State>
State rungeKuttaStep(const State& s, const auto& slope) {
  const State k1 = slope(s);
  const State k2 = slope(s + (k1 * (kStepSize / 2)));
  const State k3 = slope(s + (k2 * (kStepSize / 2)));
  const State k4 = slope(s + (k3 * kStepSize));
  return s + ((k1 + (k2 * 2) + (k3 * 2) + k4) * (kStepSize / 6));
}

/// Both sides keep each step's state. `start` has a row for each trajectory.
template <class Real, size_t n>
void raceOde(const std::string& label, SameDiff& sd, const TensorMap& feeds, const SDVariable& start, const auto& slope,
             const auto& plainSlope) {
  const ScanBody step = [&](const Variables& states, const Variables& /*items*/) {
    const SDVariable next = rungeKuttaStep(states[0], slope);
    return ScanResult{{next}, {next}};
  };
  const SDVariable path = scan({start}, {}, step, {.steps = sd.constant(Tensor::scalar(kOdeSteps))}).outputs[0];
  Call forward(sd, {path}, feeds);
  Call backward(sd, {grad(square(path), start)}, feeds);

  const std::span<const Real> first = feeds.at(start.name()).values<Real>();
  std::vector<Point<Real, n>> points((kOdeSteps + 1) * first.size() / n);
  for (size_t i = 0; i < first.size(); ++i) points[i / n].x[i % n] = first[i];
  const auto plain = [&, trajectories = first.size() / n] {
    for (size_t trajectory = 0; trajectory < trajectories; ++trajectory) {
      Point<Real, n> s = points[trajectory];
      for (size_t at = trajectory + trajectories; at < points.size(); at += trajectories) {
        points[at] = s = rungeKuttaStep(s, plainSlope);
      }
    }
  };

  const std::vector<Timing> times = race({std::ref(forward), std::ref(backward), plain}, 0.1);
  report(label + " scan", times[0]);
  report(label + " its gradient", times[1]);
  report(label + " C++", times[2]);
  reportAtMost(label + " scan over C++", times[0].median / times[2].median, 3);
  backward.showProfile();
}

template <class Real>
SDVariable realInput(SameDiff& sd, TensorMap& feeds, const std::string& name, const Sizes& sizes) {
  SameDiff ofFloats;
  const Shape shape = randomInput(ofFloats, feeds, name, sizes).getShape();
  feeds[name] = feeds[name].castTo(dtypeOf<Real>());
  return sd.placeHolder(name, dtypeOf<Real>(), shape);
}

template <class T>
std::array<T, 3> lorenz(const T& x, const T& y, const T& z) {
  return {10 * (y - x), (x * (28 - z)) - y, (x * y) - (2.625F * z)};
}

template <class Real>
void raceLorenz(const std::string& label, int64_t trajectories) {
  SameDiff sd;
  TensorMap feeds;
  const SDVariable start = realInput<Real>(sd, feeds, "start", {trajectories, 3});
  const auto slope = [](const SDVariable& s) {
    const auto at = [&](int64_t index) { return get(s, {SDIndex::all(), SDIndex::point(index)}); };
    const auto [x, y, z] = lorenz(at(0), at(1), at(2));
    return stack({x, y, z}, 1);
  };
  raceOde<Real, 3>(label, sd, feeds, start, slope,
                   [](const Point<Real, 3>& s) { return Point<Real, 3>{lorenz(s.x[0], s.x[1], s.x[2])}; });
}

/// s' = sin(s) A - s / 2
template <class Real>
void raceSines(const std::string& label, int64_t trajectories) {
  constexpr int64_t kSize = 4;
  SameDiff sd;
  TensorMap feeds;
  const SDVariable start = realInput<Real>(sd, feeds, "start", {trajectories, kSize});
  const SDVariable matrix = realInput<Real>(sd, feeds, "matrix", {kSize, kSize});
  const std::span<const Real> a = feeds.at("matrix").values<Real>();
  const auto plainSlope = [&](const Point<Real, kSize>& s) {
    Point<Real, kSize> slope = s * -0.5;
    for (size_t i = 0; i < kSize; ++i) {
      const Real sine = std::sin(s.x[i]);
      for (size_t j = 0; j < kSize; ++j) slope.x[j] += sine * a[(i * kSize) + j];
    }
    return slope;
  };
  raceOde<Real, kSize>(
      label, sd, feeds, start, [&](const SDVariable& s) { return mmul(sin(s), matrix) - 0.5 * s; }, plainSlope);
}

const Benchmark kOde("ode", [] {
  raceLorenz<double>("Lorenz f64", 1);
  raceLorenz<float>("Lorenz f32", 1);
  raceSines<double>("sines f64", 1);
  raceSines<float>("sines f32", 1);
  raceLorenz<double>("Lorenz f64 x8", 8);
  raceLorenz<double>("Lorenz f64 x1000", 1000);
});

}  // namespace
}  // namespace dodiff::bench
