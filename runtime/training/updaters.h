#pragma once

#include <functional>
#include <string>

#include <dodiff/sdvariable.h>
#include <dodiff/updaters.h>

namespace dodiff {

/// What an updater can use while it builds one variable's change. All has the gradient's element type.
class UpdaterContext {
 public:
  /// A function of the scheduled learning rate, and of the number of the variable's update, from 1.
  using Coefficient = std::function<double(double rate, double t)>;

  virtual ~UpdaterContext() = default;

  /// A scalar that is computed before each step and fed, so that a change compiles nothing.
  virtual SDVariable fed(Coefficient coefficient) = 0;
  /// Moves a tensor of the variable's shape on by one step, and returns its new value.
  /// Checkpoints hold it under its name.
  virtual SDVariable advance(const std::string& name, double initial,
                             const std::function<SDVariable(const SDVariable&)>& next) = 0;
};

/// What to subtract from a variable with this gradient, before weight decay. As a piece of graph, it fuses with the
/// gradient.
SDVariable changeBy(const Updater& updater, const SDVariable& gradient, UpdaterContext& context);

}  // namespace dodiff
