#include "graph/support/fail.h"
#include "runtime/c_api/tensors.h"

using namespace dodiff;
using namespace dodiff::c_api;

dodiff_status dodiff_model_set_loss(dodiff_model* model, const char* name) {
  return guarded([&] { checked(model, "model").graph.setLossVariables({textOf(name, "name")}); });
}

dodiff_status dodiff_model_freeze(dodiff_model* model, const char* pattern, int32_t frozen) {
  return guarded([&] {
    SameDiff& graph = checked(model, "model").graph;
    const VariableList patterns = {textOf(pattern, "pattern")};
    frozen != 0 ? graph.freeze(patterns) : graph.unfreeze(patterns);
  });
}

dodiff_status dodiff_model_configure_training(dodiff_model* model, const char* const* names, const char* const* values,
                                              size_t count) {
  return guarded([&] {
    SameDiff& graph = checked(model, "model").graph;
    const std::vector<std::string> texts = textsOf(values, count, "values");
    TrainingSettings settings;
    for (const std::string& name : textsOf(names, count, "names")) settings.emplace_back(name, texts[settings.size()]);
    graph.setTrainingConfig(withSettings(graph.getTrainingConfig(), settings));
  });
}

dodiff_status dodiff_model_fit(dodiff_model* model, const dodiff_named_tensor* data, size_t count, int64_t epochs,
                               const dodiff_cancel* cancel, double* loss) {
  return guarded([&] {
    SameDiff& graph = checked(model, "model").graph;
    if (epochs < 1) fail("cannot train for {} epochs", epochs);
    const Cancellable scope(cancel);
    const History history = graph.fit(toTensorMap(data, count, "data"), epochs);
    if (loss != nullptr) *loss = history.epochLosses.at(history.epochLosses.size() - 1);
  });
}

dodiff_status dodiff_model_fit_batch(dodiff_model* model, const dodiff_named_tensor* batch, size_t count,
                                     const dodiff_cancel* cancel, double* loss) {
  return guarded([&] {
    const Cancellable scope(cancel);
    const double before = checked(model, "model").graph.fitBatch(toTensorMap(batch, count, "batch"));
    if (loss != nullptr) *loss = before;
  });
}

dodiff_status dodiff_model_save_checkpoint(const dodiff_model* model, const char* path) {
  return guarded([&] { checked(model, "model").graph.saveCheckpoint(textOf(path, "path")); });
}
