#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include <dodiff/sdvariable.h>
#include <dodiff/updaters.h>

namespace dodiff {

/// What an updater can use while it builds one variable's change. All values have the gradient's element type.
class UpdaterContext {
 public:
  /// A function of the scheduled learning rate, and of the number of the variable's update, from 1.
  using Coefficient = std::function<double(double rate, double t)>;

  virtual ~UpdaterContext() = default;

  /// A scalar that the host computes before each step, so that a new learning rate needs no compilation.
  virtual SDVariable hostScalar(Coefficient coefficient) = 0;
  /// Declares a state tensor of the variable's shape, such as a momentum, and returns its new value, `next(old)`.
  /// Checkpoints hold it under its name.
  virtual SDVariable advance(const std::string& name, double initial,
                             const std::function<SDVariable(const SDVariable&)>& next) = 0;
};

/// What to subtract from a variable with this gradient, before weight decay. As a piece of graph, it fuses with the
/// gradient.
SDVariable changeBy(const Updater& updater, const SDVariable& gradient, UpdaterContext& context);

/// The rows of an embedding table in which a step can change a weight or a state. The gradient is 0 in those that it
/// has not used.
enum class ChangingRows : uint8_t {
  used,
  /// Also those of earlier steps, which have momentum. In the others the state is 0, and stays so.
  everUsed,
  all,
};

/// Without regularization.
ChangingRows rowsChangedBy(const Updater& updater);

}  // namespace dodiff
