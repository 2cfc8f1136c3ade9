#pragma once

// Exporters store equal parameters once, such as the ones and zeros that every norm starts with. PyTorch's then passes
// the initializer through `Identity` for each further parameter. Those aliases have to train apart.

#include <map>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

namespace dodiff::onnx_ops {

/// A name that stands for a copy of an initializer.
struct Alias {
  std::string name;
  const onnx::TensorProto* initializer;
};

/// For each graph of a model, the aliases that it has to define.
using Aliases = std::map<const onnx::GraphProto*, std::vector<Alias>>;

/// Takes the aliases of floating-point initializers out of the graph and those within it, and returns them.
/// An initializer that batch norms read both as a weight and as a running statistic gets an alias for each statistic.
/// One that is also an input stays as it is, since a feed has to reach all its readers; so does one that dodiff wrote.
Aliases takeAliases(onnx::GraphProto& graph);

}  // namespace dodiff::onnx_ops
