// Hands a network and its Jacobian to Ceres Solver, which looks within bounds for the input that gives a wanted output.
// It is built only on request; README.md says how.

#include <array>
#include <iostream>

#include <ceres/ceres.h>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

constexpr int kInputs = 3;
constexpr int kOutputs = 8;

/// Both sides store matrices by rows, so dodiff reads and writes Ceres's own memory.
class NetworkCost : public ceres::SizedCostFunction<kOutputs, kInputs> {
 public:
  NetworkCost(const SameDiff& sd, const SDVariable& residuals, const SDVariable& x)
      : values_(sd.compile({residuals})), valuesAndJacobian_(sd.compile({residuals, jacobian(residuals, x)})) {}

  bool Evaluate(const double* const* parameters, double* residuals, double** jacobians) const override {
    const std::array inputs = {Tensor::borrow({kInputs}, std::span(parameters[0], kInputs))};
    std::vector outputs = {Tensor::borrow({kOutputs}, std::span(residuals, kOutputs))};
    const bool wantsJacobian = jacobians != nullptr && jacobians[0] != nullptr;
    if (wantsJacobian)
      outputs.push_back(Tensor::borrow({kOutputs, kInputs}, std::span(jacobians[0], kOutputs * kInputs)));
    (wantsJacobian ? valuesAndJacobian_ : values_).run(inputs, outputs);
    return true;
  }

 private:
  Executable values_;
  Executable valuesAndJacobian_;
};

}  // namespace

int main() try {
  // A trained model would come from SameDiff::load.
  SameDiff sd;
  const SDVariable x = sd.placeHolder("x", DType::f64, {kInputs});
  const SDVariable hidden = tanh(mmul(x, sd.var("w1", DType::f64, {kInputs, 32}, init::xavier())));
  const SDVariable y = mmul(hidden, sd.var("w2", DType::f64, {32, kOutputs}, init::xavier()));
  const Tensor wanted = sd.outputSingle({{"x", Tensor::from<double>({kInputs}, {0.9, 0.2, 0.6})}}, y);

  std::array<double, kInputs> input = {0.5, 0.5, 0.5};
  ceres::Problem problem;
  problem.AddResidualBlock(new NetworkCost(sd, y - sd.constant(wanted), x), nullptr, input.data());
  for (int i = 0; i < kInputs; ++i) {
    problem.SetParameterLowerBound(input.data(), i, 0);
    problem.SetParameterUpperBound(input.data(), i, 1);
  }
  ceres::Solver::Summary summary;
  ceres::Solve({}, &problem, &summary);
  std::cout << summary.BriefReport() << "\ninput: " << input[0] << ' ' << input[1] << ' ' << input[2] << '\n';
  return summary.final_cost < 1e-12 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
