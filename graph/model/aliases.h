#pragma once

// Which values are weights, and what their aliases say about their contents.
//
// An alias is a key of a checkpoint, such as "fc.weight". Where the exporter has done more to that parameter than to
// transpose it, a form follows the key, as in "conv1.weight:folded".

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/graph.h"

namespace dodiff {

enum class AliasForm : uint8_t {
  /// The parameter itself, or its transpose. Several such aliases are those of tied parameters.
  plain,
  /// The parameter is a vector, which has gained axes of size 1.
  unsqueezed,
  /// Computed from the parameter, and maybe from others, in a way that the file does not tell.
  folded,
  /// The weight of a recurrent layer. It stacks the parameters of all its aliases, each with ONNX's order of gates.
  rnn,
  gru,
  lstm,
};

Alias aliasFor(std::string_view key, AliasForm form);
std::string_view keyOf(const Alias& alias);
AliasForm formOf(const Alias& alias);

/// The key without its last part: "layers.0.fc" for "layers.0.fc.weight".
std::string_view moduleOf(std::string_view key);
std::string keyIn(std::string_view module, std::string_view parameter);

/// Whether a file of weights should hold the value: a variable, a constant with an alias, or a named array of floats.
bool isWeight(const Graph& graph, ValueId value);

}  // namespace dodiff
