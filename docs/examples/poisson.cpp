// A physics-informed network. It learns the solution of the Poisson equation
//     -(u_xx + u_yy) = 2 pi^2 sin(pi x) sin(pi y)  on the unit square,  u = 0 on its edge,
// from the equation alone, so training differentiates second derivatives. The exact solution is sin(pi x) sin(pi y).

#include <iostream>
#include <numbers>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

constexpr double kPi = std::numbers::pi;
constexpr int64_t kWidth = 32;

SDVariable dense(SameDiff& sd, const std::string& name, const SDVariable& x, int64_t width) {
  const NameScope scope = sd.withNameScope(name);
  const int64_t inputs = x.getShape()[1].number();
  return mmul(x, sd.var("w", DType::f32, {inputs, width}, init::xavier())) + sd.var("b", DType::f32, {width});
}

SameDiff problem() {
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f32, {"points", 1});
  const SDVariable y = sd.placeHolder("y", DType::f32, {"points", 1});
  const SDVariable first = tanh(dense(sd, "first", (concat({x, y}, 1) * 4) - 2, kWidth));
  const SDVariable second = tanh(dense(sd, "second", first, kWidth));
  // The factor makes u zero on the edge, whatever the network gives.
  const SDVariable u = 16 * x * (1 - x) * y * (1 - y) * dense(sd, "last", second, 1);

  // Each point's u depends on that point alone, so the gradient of their sum holds each one's own derivative.
  const std::vector<SDVariable> slopes = gradients(u, {x, y});
  const SDVariable laplacian = grad(slopes[0], x) + grad(slopes[1], y);
  const SDVariable exact = sin(kPi * x) * sin(kPi * y);
  sd.setLossVariables({mean(square(laplacian + (2 * kPi * kPi * exact)))});
  max(abs(u - exact)).rename("error");
  return sd;
}

/// The centres of a grid of squares.
TensorMap grid(int64_t side) {
  std::vector<float> xs;
  std::vector<float> ys;
  const auto centre = [&](int64_t i) { return (static_cast<float>(i) + 0.5F) / static_cast<float>(side); };
  for (int64_t i = 0; i < side * side; ++i) {
    xs.push_back(centre(i / side));
    ys.push_back(centre(i % side));
  }
  return {{"x", Tensor::from<float>({side * side, 1}, xs)}, {"y", Tensor::from<float>({side * side, 1}, ys)}};
}

}  // namespace

int main() try {
  SameDiff sd = problem();
  double error = 0;
  for (const double rate : {1e-2, 1e-3}) {
    sd.setTrainingConfig({.updater = Adam{.learningRate = rate}, .batchSize = 128});
    const History history = sd.fit(grid(32), 100);
    error = sd.outputSingle(grid(101), "error").item<double>();
    std::cout << "learning rate " << rate << ": mean squared residual " << history.epochLosses.back()
              << ", largest error " << error << '\n';
  }
  return error < 2e-3 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
