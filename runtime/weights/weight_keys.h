#pragma once

// The keys under which a file holds a model's weights, and how their elements lie there.

#include <span>
#include <string>
#include <vector>

#include "graph/model/aliases.h"

namespace dodiff {

/// One way for a file to hold a weight.
struct StoredForm {
  /// The type of each array, for a weight of that type.
  Type arrayType(const Type& weight) const;
  /// The array for one of the keys.
  Tensor arrayOf(const Tensor& weight, size_t part) const;
  /// From the arrays of all keys.
  Tensor weightOf(std::span<const Tensor> arrays, const Type& weight) const;

  /// Several for the parameters that the weight of a recurrent layer stacks.
  std::vector<std::string> keys;
  AliasForm form = AliasForm::plain;
  bool isTransposed = false;
};

/// A variable or a constant, with its keys.
struct KeyedWeight {
  const std::string& label() const { return forms[0].keys[0]; }

  ValueId value;
  /// By its aliases, or else by its name. Tied parameters have one each.
  std::vector<StoredForm> forms;
  /// False for a constant that is no weight. It is loaded if a file has it, but is neither missed nor saved.
  bool isExpected = true;
  /// Whether the patterns take it.
  bool isChosen = true;
};

/// The variables, and the constants that have a name or an alias. Throws if a pattern matches none of them.
std::vector<KeyedWeight> keyedWeights(const Graph& graph, std::span<const std::string> only,
                                      std::span<const std::string> exclude);

/// Whether the type is narrower than the other in its range.
bool mayOverflow(DType from, DType to);
/// Whether all finite numbers stay so in a cast.
bool isWithinRange(const Tensor& tensor, DType dtype);

}  // namespace dodiff
