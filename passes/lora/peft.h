#pragma once

// The folder in which Hugging Face's PEFT keeps an adapter: adapter_config.json and adapter_model.safetensors.

#include <filesystem>

#include "passes/lora/adapters.h"

namespace dodiff {

/// Under the names that PyTorch has for the base model's modules and parameters.
struct PeftFolder {
  Adapters adapters;
  /// Those that were trained whole, such as a classifier's.
  TensorMap weights;
  /// These two are only written.
  std::string baseModel;
  bool isFanInFanOut = false;
};

/// Throws for a variant of LoRA that computes something else, such as DoRA.
PeftFolder readPeft(const std::filesystem::path& folder);
/// It makes the folder, and replaces each of the two files in one step.
void writePeft(const PeftFolder& contents, const std::filesystem::path& folder);

}  // namespace dodiff
