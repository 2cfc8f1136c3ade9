#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --adapter and --merge-lora, and for training --lora and --save-adapter.
class LoraFlags {
 public:
  void declare(CLI::App& app);
  /// After `declare`.
  void declareForTraining(CLI::App& app);

  /// Loads and adds adapters. Throws already if they could not be saved or merged.
  void addTo(SameDiff& model) const;
  /// Saves and merges them.
  void finish(SameDiff& model) const;
  /// Only merges them, if that is asked for.
  void merge(SameDiff& model) const;
  bool merges() const { return merges_; }

 private:
  std::optional<std::filesystem::path> source_;
  std::optional<std::filesystem::path> target_;
  std::vector<std::string> patterns_;
  LoraOptions options_;
  PeftOptions peftOptions_;
  bool merges_ = false;
};

}  // namespace dodiff::tools
