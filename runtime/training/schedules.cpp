#include <algorithm>
#include <cmath>
#include <numbers>

#include <dodiff/training.h>

#include "graph/tensor/convert.h"

namespace dodiff {
namespace {

using namespace schedule;

double shareDone(double i, int64_t length) { return std::min(i / static_cast<double>(length), 1.0); }

double factor(const Fixed&, double) { return 1; }
double factor(const Exponential& s, double i) { return std::pow(s.gamma, i); }
double factor(const Inverse& s, double i) { return std::pow(1 + (s.gamma * i), -s.power); }
double factor(const Step& s, double i) { return std::pow(s.gamma, std::floor(i / static_cast<double>(s.period))); }
double factor(const Sigmoid& s, double i) {
  return 1 / (1 + std::exp(-s.gamma * (i - static_cast<double>(s.midpoint))));
}

double factor(const Map& s, double i) {
  const auto next = s.factors.upper_bound(convert<int64_t>(i));
  return next == s.factors.begin() ? 1 : std::prev(next)->second;
}

double factor(const Cycle& s, double i) {
  const double position = std::fmod(i, s.length);
  const double moving = static_cast<double>(s.length) - static_cast<double>(s.annealingLength);
  if (position >= moving) return s.startFactor * std::pow(s.gamma, position - moving);
  return std::lerp(1, s.startFactor, std::abs((2 * position / moving) - 1));
}

double factor(const Poly& s, double i) {
  const double left = 1 - shareDone(i, s.length);
  return left > 0 ? std::pow(left, s.power) : 0;
}

double factor(const Cosine& s, double i) {
  return std::lerp(s.finalFactor, 1, (1 + std::cos(std::numbers::pi * shareDone(i, s.length))) / 2);
}

double factor(const SameDiffPoly& s, double i) {
  const double done = shareDone(i, s.length);
  return done < 1 ? std::pow(1 + done, s.power) : 0;
}

double factor(const SameDiffCycle& s, double i) {
  const double position = std::fmod(i, s.length);
  const double moving = static_cast<double>(s.length) - static_cast<double>(s.annealingLength);
  const double rise = std::floor(moving / 2);
  if (position >= 2 * rise) return s.startFactor * std::pow(s.gamma, position - moving);
  return std::lerp(1, s.startFactor, std::abs((position / rise) - 1));
}

double baseRate(const auto& updater) { return updater.learningRate; }
double baseRate(const NoOp&) { return 1; }

}  // namespace

double learningRateAt(const TrainingConfig& config, const TrainingProgress& progress) {
  return learningRateAt(config, progress, {});
}

double learningRateAt(const TrainingConfig& config, const TrainingProgress& progress, const ParameterGroup& group) {
  const auto time = static_cast<double>(config.scheduleUnit == ScheduleUnit::step ? progress.steps : progress.epochs);
  const double warmth =
      config.warmUpSteps > 0 ? shareDone(static_cast<double>(progress.steps) + 1, config.warmUpSteps) : 1;
  return std::visit([](const auto& updater) { return baseRate(updater); }, group.updater.value_or(config.updater)) *
         warmth * std::visit([&](const auto& curve) { return factor(curve, time); }, config.schedule);
}

}  // namespace dodiff
