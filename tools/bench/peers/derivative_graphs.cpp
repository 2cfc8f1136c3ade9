// Saves the graphs that derivatives.py races into a folder. Each has the output "out".

#include <filesystem>
#include <map>

#include <dodiff/dodiff.h>

using namespace dodiff;

namespace {

using Var = const SDVariable&;
using Values = std::vector<SDVariable>;

SDVariable input(SameDiff& sd, const std::string& name, const Shape& shape) {
  return sd.placeHolder(name, DType::f64, shape);
}

SDVariable at(Var x, int64_t index) { return get(x, {SDIndex::point(index)}); }

/// Two hidden layers of 48 units.
struct Network {
  Network(SameDiff& sd, int64_t inputs, int64_t outputs)
      : a(input(sd, "a", {inputs, 48})), b(input(sd, "b", {48, 48})), c(input(sd, "c", {48, outputs})) {}

  SDVariable operator()(Var x) const { return mmul(tanh(mmul(nn::sigmoid(mmul(x, a)), b)), c); }

  SDVariable a, b, c;
};

SDVariable controllerJacobians(SameDiff& sd) {
  const Network network(sd, 6, 4);
  return vmap([&](Var state) { return jacobian(network(state), state); }, input(sd, "x", {"horizon", 6}));
}

SDVariable networkHessian(SameDiff& sd) {
  const SDVariable x = input(sd, "x", {64});
  return hessian(logSumExp(Network(sd, 64, 5)(x)), x);
}

SDVariable exampleGradients(SameDiff& sd) {
  const Network network(sd, 32, 1);
  return vmap([&](Var row) { return grad(square(network(row)), network.b); }, input(sd, "x", {"batch", 32}));
}

SDVariable fitJacobian(SameDiff& sd) {
  const SDVariable p = input(sd, "p", {7});
  const SDVariable t = input(sd, "x", {"points"});
  const auto peak = [&](int64_t first) {
    return at(p, first) * exp(-square((t - at(p, first + 1)) * at(p, first + 2)));
  };
  return jacobian(peak(0) + peak(3) + at(p, 6), p);
}

SDVariable pairEnergy(Var x) {
  const SDVariable squares = sum(square(expandDims(x, {1}) - x), {2}) + 0.5;
  return sum(1 / square(cube(squares)) - 1 / cube(squares));
}

SDVariable forces(SameDiff& sd) {
  const SDVariable x = input(sd, "x", {500, 3});
  return grad(pairEnergy(x), x);
}

SDVariable stiffness(SameDiff& sd) {
  const SDVariable x = input(sd, "x", {24, 3});
  return hessian(pairEnergy(x), x);
}

SDVariable likelihoodGradient(SameDiff& sd) {
  const SDVariable p = input(sd, "p", {2});
  const SDVariable x = input(sd, "x", {400, 1});
  const SDVariable noise = exp(at(p, 1)) * eye(sizeAt(x, 0), 400, DType::f64);
  const SDVariable lower = linalg::cholesky(exp(-exp(at(p, 0)) * abs(x - transpose(x))) + noise);
  return grad(sum(square(linalg::triangularSolve(lower, sin(x)))) + sum(log(linalg::diagPart(lower))), p);
}

/// 500 steps of the classical Runge-Kutta method on the Lotka-Volterra equations.
SDVariable populations(SameDiff& sd, Var p) {
  const auto slope = [&](Var s) {
    return stack({at(s, 0) * (1 + at(p, 0) - (1 + at(p, 1)) * at(s, 1)), at(s, 1) * ((1 + at(p, 2)) * at(s, 0) - 1)},
                 0);
  };
  const ScanBody step = [&](const Values& states, const Values& /*items*/) {
    const double h = 0.01;
    const SDVariable k1 = slope(states[0]);
    const SDVariable k2 = slope(states[0] + h / 2 * k1);
    const SDVariable k3 = slope(states[0] + h / 2 * k2);
    const SDVariable next = states[0] + h / 6 * (k1 + 2 * (k2 + k3) + slope(states[0] + h * k3));
    return ScanResult{{next}, {next}};
  };
  return scan({exp(input(sd, "x", {2}))}, {}, step, {.steps = sd.constant(Tensor::scalar(int64_t{500}))}).outputs[0];
}

SDVariable odeGradient(SameDiff& sd) {
  const SDVariable p = input(sd, "p", {3});
  return grad(square(populations(sd, p)), p);
}

SDVariable odeJacobian(SameDiff& sd) {
  const SDVariable p = input(sd, "p", {3});
  return jacobian(populations(sd, p), p);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const std::map<std::string, SDVariable (*)(SameDiff&)> graphs = {{"controller-jacobians", controllerJacobians},
                                                                   {"network-hessian", networkHessian},
                                                                   {"example-gradients", exampleGradients},
                                                                   {"fit-jacobian", fitJacobian},
                                                                   {"forces", forces},
                                                                   {"stiffness", stiffness},
                                                                   {"likelihood-gradient", likelihoodGradient},
                                                                   {"ode-gradient", odeGradient},
                                                                   {"ode-jacobian", odeJacobian}};
  for (const auto& [name, build] : graphs) {
    SameDiff sd;
    sd.setOutputs({build(sd).rename("out")});
    sd.save(std::filesystem::path(arguments[1]) / (name + ".ddg"));
  }
}
