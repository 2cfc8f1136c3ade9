#pragma once

// Exporters store equal parameters once, such as the ones and zeros that every norm starts with. PyTorch's then passes
// the initializer through `Identity` for each further parameter. Those duplicates have to train apart.

#include <map>
#include <string>
#include <vector>

#include <onnx/onnx_pb.h>

namespace dodiff::onnx_ops {

/// The `doc_string` of an `Identity` that gives one parameter a second name, and so makes no duplicate.
inline constexpr std::string_view kSameParameterMark = "dodiff same parameter";

/// A name that stands for a copy of an initializer.
struct Duplicate {
  std::string name;
  const onnx::TensorProto* initializer;
};

/// For each graph of a model, the duplicates that it has to define.
using Duplicates = std::map<const onnx::GraphProto*, std::vector<Duplicate>>;

/// Takes the duplicates of floating-point initializers out of the graph and those within it, and returns them.
/// An initializer that batch norms read both as a weight and as a running statistic gets a duplicate for each
/// statistic. One that is also an input stays as it is, since a feed has to reach all its readers; so does one that
/// dodiff wrote.
Duplicates takeDuplicates(onnx::GraphProto& graph);

}  // namespace dodiff::onnx_ops
