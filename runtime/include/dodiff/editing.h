#pragma once

// The options of SameDiff's functions that compose graphs and adapt them.

#include <cstdint>
#include <map>
#include <string>

#include <dodiff/sdvariable.h>

namespace dodiff {

/// Values by the names that they have in another graph.
using VariableMap = std::map<std::string, SDVariable>;

struct InvokeOptions {
  /// The copied names begin with it and a slash. Calls with one scope share their weights.
  std::string scope{};
  /// The called graph's values to compute. The default is its outputs.
  VariableList outputs{};
  /// Freezes its variables, and keeps its dropouts and batch norms as they are outside training.
  bool frozen = false;
};

struct LoraOptions {
  int64_t rank = 8;
  /// An adapter's result is multiplied by alpha / rank.
  double alpha = 8;
  /// The rate at which training drops elements of an adapter's input.
  double dropout = 0;
};

struct PeftOptions {
  /// The base model's name on the Hugging Face Hub, or its folder, for PEFT's automatic classes.
  std::string baseModel{};
  /// Such as "net.", if the graph was exported from a module that holds the base model under that name.
  std::string stripPrefix{};
};

}  // namespace dodiff
