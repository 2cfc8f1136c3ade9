#pragma once

#include <string>

#include <dodiff/training.h>

namespace dodiff {

/// Throws if a setting is out of range.
void checkConfig(const TrainingConfig& config);

/// The configuration that a model stores. Throws if it is wrong.
TrainingConfig storedConfig(const TrainingSettings& settings);

/// As the setting "updater" spells it, such as "adam".
std::string kindOf(const Updater& updater);

/// The kinds of all its updaters, for comparisons and messages, such as `adam with sgd for "head/*"`.
std::string kindsOf(const TrainingConfig& config);

/// Whether one compiled step serves both. They may differ in their learning rates and their batches.
bool compileAlike(const TrainingConfig& a, const TrainingConfig& b);

}  // namespace dodiff
