#pragma once

#include <unordered_map>

#include "runtime/schedule/schedule.h"

namespace dodiff {

/// The launches of a schedule's steps, with the state that they need for one run at a time.
class Launches {
 public:
  explicit Launches(const Schedule& schedule) {
    launches_.reserve(schedule.steps.size());
    for (const Step& step : schedule.steps) {
      const Kernel& kernel = step.kernel();
      const Launch* launch = &kernel.launch;
      if (kernel.instantiate) {
        Launch& instance = instances_[&kernel];
        if (!instance) instance = kernel.instantiate();
        launch = &instance;
      }
      launches_.push_back(launch);
    }
  }
  Launches(const Launches&) = delete;
  Launches& operator=(const Launches&) = delete;

  const Launch& operator[](size_t step) const { return *launches_[step]; }

 private:
  std::unordered_map<const Kernel*, Launch> instances_;
  std::vector<const Launch*> launches_;
};

}  // namespace dodiff
