// Fits the four rates and the initial state of the Lotka-Volterra equations,
//     prey' = prey (a - b predators),  predators' = predators (c prey - d),
// to noisy counts of both populations. Levenberg-Marquardt gets its Jacobian through the integrator.

#include <iostream>

#include <dodiff/dodiff.h>

using namespace dodiff;

int main() try {
  SameDiff sd;
  const SDVariable rates = sd.var("rates", Tensor::from<double>({4}, {1.5, 1, 1, 3}));
  const SDVariable start = sd.var("start", Tensor::from<double>({2}, {1, 1}));
  const SDVariable times = linspace(sd.constant(Tensor::scalar(0.0)), 6, 31);

  const auto dynamics = [&](const SDVariable& /*t*/, const SDVariable& y) {
    const std::vector<SDVariable> k = unstack(rates);
    const std::vector<SDVariable> animals = unstack(y);
    return y * stack({k[0] - k[1] * animals[1], k[2] * animals[0] - k[3]});
  };
  const SDVariable populations = odeint(dynamics, start, times).states;

  // The data: what the true values give, with errors of 2%.
  const SDVariable noise = random::normal(shape(populations), 0, 0.02, DType::f64);
  const Tensor counts = sd.outputSingle({}, populations * exp(noise));
  const SDVariable error = normMax(rates / sd.constant(rates.getArr()) - 1);
  std::cout << "true rates:   " << rates.getArr().toString() << '\n';

  // Where a trial step makes the integration fail, the residuals are NaN, and the minimizer backs off.
  const SDVariable residuals = log(populations / sd.placeHolder("counts", DType::f64, {31, 2}));
  rates.setArray(Tensor::from<double>({4}, {1.2, 0.7, 1.3, 2.5}));
  start.setArray(Tensor::from<double>({2}, {1.3, 0.8}));
  const Minimum best = sd.leastSquares(residuals, {rates, start}, {{"counts", counts}});

  std::cout << "fitted rates: " << rates.getArr().toString() << '\n'
            << "sum of squares " << best.value << " after " << best.iterations << " iterations: " << best.reason
            << '\n';
  return best && sd.outputSingle({}, error).item<double>() < 0.03 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
