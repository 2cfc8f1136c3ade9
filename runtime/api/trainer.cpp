// Trainer, and SameDiff's functions for adding and removing one.

#include <dodiff/trainer.h>

#include "graph/support/fail.h"
#include "graph/walk.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/training/settings.h"
#include "runtime/training/update/parameter_groups.h"

namespace dodiff {
namespace {

void checkTrainable(const Graph& graph, ValueId loss, const std::set<ValueId>& variables) {
  if (!isFloat(graph.type(loss).dtype))
    fail("the loss {:?} is {}, but it must be floating-point", graph.name(loss), graph.type(loss).dtype);
  if (reachedInputs(graph, {&loss, 1}, [&](ValueId id) { return variables.contains(id); }).empty())
    fail("there is nothing to train: the loss {:?} depends on no variable of the trainer", graph.name(loss));
}

}  // namespace

struct Trainer::Impl {
  /// Throws unless the trainer still exists.
  static std::shared_ptr<SameDiff::Impl> ownerOf(const Trainer& trainer) {
    if (!trainer.impl_) fail("the Trainer is empty; SameDiff::trainer makes one");
    std::shared_ptr<SameDiff::Impl> owner = trainer.impl_->owner.lock();
    if (!owner) fail("the trainer's SameDiff has been destroyed, or another has been assigned to it");
    if (!owner->model.hasTrainer(trainer.impl_->number)) fail("the trainer, or its loss, has been removed");
    return owner;
  }

  std::weak_ptr<SameDiff::Impl> owner;
  size_t number;
};

Trainer SameDiff::trainer(const VariableRef& loss, const VariableList& variables, const TrainingConfig& config) {
  Model& model = impl_->model;
  if (model.graph->openTransactions > 0) fail("trainer cannot be called while a branch, a loop or a gradient is built");
  const ValueIds matched = impl_->variablesMatching(variables);
  const TrainingSetup wanted{{model.graph->resolve(loss)}, std::set(matched.begin(), matched.end())};
  checkTrainable(*model.graph, wanted.losses[0], *wanted.chosenVariables);
  checkConfig(config);
  checkGroups(config, *model.graph);

  const auto canTakeUp = [&](size_t number) {
    const TrainingSetup& known = model.setup(number);
    return !impl_->claimedTrainers.contains(number) && known.losses == wanted.losses &&
           known.chosenVariables == wanted.chosenVariables;
  };
  size_t number = 1;
  while (number < model.setupCount() && !canTakeUp(number)) ++number;
  if (number == model.setupCount()) model.trainers.push_back(wanted);
  impl_->claimedTrainers.insert(number);
  impl_->reselectSteps();
  impl_->setConfig(number, config);
  return Trainer({impl_, number});
}

std::vector<Trainer> SameDiff::trainers() {
  std::vector<Trainer> handles;
  for (size_t number = 1; number < impl_->model.setupCount(); ++number) {
    if (impl_->model.hasTrainer(number)) handles.push_back(Trainer({impl_, number}));
  }
  return handles;
}

void SameDiff::removeTrainer(const Trainer& trainer) {
  if (Trainer::Impl::ownerOf(trainer) != impl_) fail("the trainer belongs to another SameDiff");
  if (impl_->isFitting) fail("a listener cannot call removeTrainer");
  impl_->step(trainer.impl_->number).invalidate();
  impl_->model.setup(trainer.impl_->number) = {};
  impl_->reselectSteps();
}

Trainer::Trainer(const Impl& impl) : impl_(std::make_shared<Impl>(impl)) {}

SDVariable Trainer::loss() const {
  const auto owner = Impl::ownerOf(*this);
  return owner->graph().handle(owner->model.setup(impl_->number).losses[0]);
}

std::vector<SDVariable> Trainer::trainableVariables() const {
  const auto owner = Impl::ownerOf(*this);
  return owner->graph().handles(dodiff::trainableVariables(seenBy(impl_->number, owner->model)));
}

void Trainer::setTrainingConfig(const TrainingConfig& config) const {
  Impl::ownerOf(*this)->setConfig(impl_->number, config);
}

TrainingConfig Trainer::getTrainingConfig() const {
  return storedConfig(Impl::ownerOf(*this)->model.setup(impl_->number).trainingSettings);
}

History Trainer::fit(const DataSet& data, const FitOptions& options) const {
  // For the listeners, since the user's SameDiff may have moved.
  SameDiff model(Impl::ownerOf(*this));
  return model.impl_->fit(model, impl_->number, data, options);
}

History Trainer::fit(const DataSet& data, int64_t epochs) const { return fit(data, {.epochs = epochs}); }

double Trainer::fitBatch(const TensorMap& batch) const { return Impl::ownerOf(*this)->step(impl_->number).step(batch); }

std::vector<KernelProfile> Trainer::profileTraining(const TensorMap& batch, int repeats) const {
  return Impl::ownerOf(*this)->step(impl_->number).profile(batch, repeats);
}

TrainingProgress Trainer::getTrainingProgress() const {
  return progressOf(Impl::ownerOf(*this)->model.setup(impl_->number));
}

void Trainer::resetTraining() const { Impl::ownerOf(*this)->resetTraining(impl_->number); }

}  // namespace dodiff
