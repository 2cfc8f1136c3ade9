#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace dodiff {

/// What a model says about itself. It changes no result, and .ddg, .txtpb, .json and .onnx files keep it.
struct Metadata {
  /// In ONNX, the name of the graph.
  std::string name{};
  /// In ONNX, the model's `doc_string`.
  std::string description{};
  /// The namespace of the name, such as "org.example".
  std::string domain{};
  int64_t version = 0;
  /// Such as a licence or the labels of the classes. In ONNX, the model's `metadata_props`.
  std::map<std::string, std::string> properties{};
};

}  // namespace dodiff
