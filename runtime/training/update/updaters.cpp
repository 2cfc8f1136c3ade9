#include "runtime/training/update/updaters.h"

#include <cmath>

#include <dodiff/arithmetic.h>
#include <dodiff/functions.h>

namespace dodiff {
namespace {

using Value = const SDVariable&;

/// The total weight of the values in a moving average after t steps.
double weightSoFar(double decay, double t) { return 1 - std::pow(decay, t); }

SDVariable average(UpdaterContext& c, const std::string& name, Value value, double decay, double initial = 0) {
  return c.advance(name, initial, [&](Value old) { return old * decay + value * (1 - decay); });
}

SDVariable plainRate(UpdaterContext& c) {
  return c.hostScalar([](double rate, double) { return rate; });
}

/// The learning rate, with the bias correction for m.
SDVariable rateForM(UpdaterContext& c, const auto& u) {
  return c.hostScalar([u](double rate, double t) { return rate / weightSoFar(u.beta1, t); });
}

/// The learning rate, with the bias corrections for m and v.
SDVariable rateForMAndV(UpdaterContext& c, const auto& u) {
  return c.hostScalar(
      [u](double rate, double t) { return rate * std::sqrt(weightSoFar(u.beta2, t)) / weightSoFar(u.beta1, t); });
}

SDVariable change(const Sgd&, Value g, UpdaterContext& c) { return plainRate(c) * g; }

SDVariable change(const NoOp&, Value g, UpdaterContext& c) { return plainRate(c) * g; }

SDVariable change(const Nesterovs& u, Value g, UpdaterContext& c) {
  const SDVariable push = plainRate(c) * g;
  const SDVariable velocity = c.advance("velocity", 0, [&](Value old) { return old * u.momentum - push; });
  return push - velocity * u.momentum;
}

SDVariable change(const Adam& u, Value g, UpdaterContext& c) {
  const SDVariable m = average(c, "m", g, u.beta1);
  const SDVariable v = average(c, "v", square(g), u.beta2);
  return rateForMAndV(c, u) * m / (sqrt(v) + u.epsilon);
}

SDVariable change(const AdamW& u, Value g, UpdaterContext& c) {
  const SDVariable m = average(c, "m", g, u.beta1);
  const SDVariable v = average(c, "v", square(g), u.beta2);
  const SDVariable epsilon =
      c.hostScalar([u](double, double t) { return u.epsilon * std::sqrt(weightSoFar(u.beta2, t)); });
  return rateForMAndV(c, u) * m / (sqrt(v) + epsilon);
}

SDVariable change(const AdaMax& u, Value g, UpdaterContext& c) {
  const SDVariable m = average(c, "m", g, u.beta1);
  const SDVariable largest = c.advance("largest", 0, [&](Value old) { return maximum(old * u.beta2, abs(g)); });
  return rateForM(c, u) * m / (largest + u.epsilon);
}

SDVariable change(const Nadam& u, Value g, UpdaterContext& c) {
  const SDVariable m = average(c, "m", g, u.beta1);
  const SDVariable v = average(c, "v", square(g), u.beta2);
  return rateForM(c, u) * (m * u.beta1 + g * (1 - u.beta1)) / (sqrt(v) + u.epsilon);
}

SDVariable change(const AMSGrad& u, Value g, UpdaterContext& c) {
  const SDVariable m = average(c, "m", g, u.beta1);
  const SDVariable v = average(c, "v", square(g), u.beta2);
  const SDVariable largest = c.advance("largest", 0, [&](Value old) { return maximum(old, v); });
  return rateForMAndV(c, u) * m / (sqrt(largest) + u.epsilon);
}

SDVariable change(const AdaBelief& u, Value g, UpdaterContext& c) {
  const SDVariable m = average(c, "m", g, u.beta1);
  const SDVariable v =
      c.advance("v", 0, [&](Value old) { return old * u.beta2 + square(g - m) * (1 - u.beta2) + u.epsilon; });
  return rateForMAndV(c, u) * m / (sqrt(v) + u.epsilon);
}

SDVariable change(const AdaGrad& u, Value g, UpdaterContext& c) {
  const SDVariable squares = c.advance("squares", u.epsilon, [&](Value old) { return old + square(g); });
  return plainRate(c) * g / (sqrt(squares) + u.epsilon);
}

SDVariable change(const AdaDelta& u, Value g, UpdaterContext& c) {
  const SDVariable v = average(c, "v", square(g), u.rho);
  SDVariable delta;
  c.advance("deltas", 0, [&](Value old) {
    delta = g * sqrt((old + u.epsilon) / (v + u.epsilon));
    return old * u.rho + square(delta) * (1 - u.rho);
  });
  return plainRate(c) * delta;
}

SDVariable change(const RmsProp& u, Value g, UpdaterContext& c) {
  const SDVariable v = average(c, "v", square(g), u.decay, u.epsilon);
  return plainRate(c) * g / (sqrt(v) + u.epsilon);
}

template <class... Kinds>
bool isOneOf(const Updater& updater) {
  return (std::holds_alternative<Kinds>(updater) || ...);
}

}  // namespace

ChangingRows rowsChangedBy(const Updater& updater) {
  if (isOneOf<Sgd, NoOp, AdaGrad>(updater)) return ChangingRows::used;
  const bool restsAtZero = isOneOf<Nesterovs, Adam, AdamW, AdaMax, Nadam, AMSGrad, AdaDelta>(updater);
  return restsAtZero ? ChangingRows::everUsed : ChangingRows::all;
}

SDVariable changeBy(const Updater& updater, const SDVariable& gradient, UpdaterContext& context) {
  return std::visit([&](const auto& settings) { return change(settings, gradient, context); }, updater);
}

}  // namespace dodiff
