#pragma once

#include "graph/graph.h"
#include "ops/formats/onnx/translators/translators.h"

namespace dodiff::test {

inline constexpr int64_t kNewestOpset = 27;

/// Adds the ops that one ONNX node is imported as. An empty handle stands for an input that is left out.
inline Variables onnxNode(const std::string& name, const Variables& inputs, const ForeignAttributes& attributes = {},
                          int64_t version = kNewestOpset) {
  const ForeignNode node(Graph::of(inputs.at(0)), version, inputs, {true}, attributes);
  return onnx_ops::translators().rows().at(name).translate(node);
}

}  // namespace dodiff::test
