#pragma once

// A schedule gives the factor on the updater's learning rate at time i, which counts steps or epochs from 0.

#include <cstdint>
#include <map>
#include <variant>

namespace dodiff {
namespace schedule {

/// 1
struct Fixed {};

/// gamma^i
struct Exponential {
  double gamma = 0.99;
};

/// 1 / (1 + gamma * i)^power
struct Inverse {
  double gamma = 0.01;
  double power = 1;
};

/// gamma^floor(i / period)
struct Step {
  int64_t period = 0;
  double gamma = 0.1;
};

/// 1 / (1 + e^(-gamma * (i - midpoint))). It falls for a negative gamma.
struct Sigmoid {
  int64_t midpoint = 0;
  double gamma = -0.1;
};

/// The factor of the last entry whose time has come; 1 before the first.
struct Map {
  std::map<int64_t, double> factors;
};

/// Repeats a cycle: straight up from `startFactor` to 1, straight down again, and then, for the last
/// `annealingLength` of its `length`, down by the factor `gamma` each time.
struct Cycle {
  int64_t length = 0;
  int64_t annealingLength = 0;
  double startFactor = 0.1;
  double gamma = 0.1;
};

/// (1 - i / length)^power, and 0 from `length` on
struct Poly {
  int64_t length = 0;
  double power = 1;
};

/// Half a cosine wave from 1 down to `finalFactor`, where it stays from `length` on.
struct Cosine {
  int64_t length = 0;
  double finalFactor = 0;
};

/// SameDiff's `PolySchedule`: (1 + i / length)^power, and 0 from `length` on. It falls for a negative power.
struct SameDiffPoly {
  int64_t length = 0;
  double power = -1;
};

/// SameDiff's `CycleSchedule`. It differs from `Cycle` if the time before the annealing is odd: the rise and the fall
/// then take half of it each, rounded down, and the time that is left over has the factor `startFactor / gamma`.
struct SameDiffCycle {
  int64_t length = 0;
  int64_t annealingLength = 0;
  double startFactor = 0.1;
  double gamma = 0.1;
};

}  // namespace schedule

/// A `length` or `period` has no usable default, and must be set.
using RateSchedule = std::variant<schedule::Fixed, schedule::Exponential, schedule::Inverse, schedule::Step,
                                  schedule::Sigmoid, schedule::Map, schedule::Cycle, schedule::Poly, schedule::Cosine,
                                  schedule::SameDiffPoly, schedule::SameDiffCycle>;

enum class ScheduleUnit : uint8_t { step, epoch };

}  // namespace dodiff
