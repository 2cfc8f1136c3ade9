#pragma once

// The options and the report of `SameDiff::loadWeights` and `SameDiff::saveWeights`.

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/dtype.h>
#include <dodiff/export.h>

namespace dodiff {

/// Gives an array its new name, or an empty one to leave it out.
using Renaming = std::function<std::string(const std::string&)>;

/// Applies each rule in turn to the names that its first pattern matches as a whole. A `*` stands for any text, and
/// puts that in the place of the same `*` of the second: {"*", "net.*"} adds a prefix, and {"*.gamma", "*.weight"}
/// changes an ending. Throws if a rule's second pattern has more of them than its first.
DODIFF_API Renaming renaming(const std::vector<std::pair<std::string, std::string>>& rules);

struct LoadWeightsOptions {
  /// From the file's names to the model's.
  Renaming rename{};
  /// Patterns of the weights to load, by their names or aliases. None stands for all.
  std::vector<std::string> only{};
  /// Patterns of those to leave as they are.
  std::vector<std::string> exclude{};
  /// Reports the arrays that do not fit their weights, such as those of a head for other classes, and loads the rest.
  bool skipMismatched = false;
  /// Throws if the report would list anything as missing or unused.
  bool strict = false;
};

struct SaveWeightsOptions {
  /// From the model's names to the file's.
  Renaming rename{};
  /// As for loading.
  std::vector<std::string> only{};
  std::vector<std::string> exclude{};
  /// The floating-point type to store all floats in.
  std::optional<DType> dtype{};
};

/// Weights are listed by their first alias, or else by their name. Arrays have the names that they have in the file.
struct DODIFF_API WeightReport {
  /// The counts, the first few names of each kind, and a renaming that would match more.
  std::string toString() const;

  std::vector<std::string> loaded;
  /// The weights for which the file has no array.
  std::vector<std::string> missing;
  /// The arrays for which the model has no weight.
  std::vector<std::string> unused;
  /// The arrays that do not fit their weights, each with the reason.
  std::map<std::string, std::string> mismatched;
  /// A rule for `renaming` that gives unused arrays the names of missing weights, if there is one.
  std::optional<std::pair<std::string, std::string>> suggestedRule;
};

}  // namespace dodiff
