#pragma once

#include <map>

#include "graph/model.h"
#include "runtime/feeds.h"
#include "runtime/program.h"
#include "runtime/training/updaters.h"

namespace dodiff {

/// What training carries from step to step, apart from the variables.
struct TrainingState {
  int64_t steps = 0;
  int64_t epochs = 0;
  /// The updater's tensors for each variable.
  std::map<ValueId, std::vector<Tensor>> updaterState;
};

/// Loss, gradients and update as one program, which writes the new values over the old.
class TrainingStep {
 public:
  /// Throws if the model has no loss, or no variable that the loss reaches.
  TrainingStep(const Model& model, const Updater& updater, const CompileOptions& options);

  /// The placeholders that a batch has to feed.
  const Feeds& feeds() const { return *feeds_; }
  /// Updates the variables and the state, and returns the loss from before that.
  double run(std::span<const Tensor> batch, TrainingState& state);

 private:
  struct Parameter {
    ValueId id;
    std::shared_ptr<StoredVariable> variable;
  };

  Graph build(const Graph& graph, const ValueIds& data, const ValueIds& losses);
  std::vector<Tensor> updatedTensors(TrainingState& state) const;

  UpdateRule rule_;
  std::vector<Parameter> parameters_;
  std::unique_ptr<Feeds> feeds_;
  std::unique_ptr<Program> program_;
};

}  // namespace dodiff
