#pragma once

// What a file says about a model and its parts, apart from what they compute. A save writes it back.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Keys with their values, in the file's order.
using Properties = std::vector<std::pair<std::string, std::string>>;

struct Annotation {
  /// Only for a graph or a node.
  std::string name;
  std::string description;
  Properties properties;
};

/// For a node of an ONNX file, which may have become several.
struct NodeAnnotation : Annotation {
  std::string op;
  /// By the name of the attribute.
  std::map<std::string, Annotation> subgraphs;
};

struct ValueAnnotation : Annotation {
  Annotation initializer;
  /// Of an input or output, with the file's names for its sizes. Nothing checks it.
  std::optional<Type> declared;
  /// What the value stands for, such as "IMAGE", and what each of its axes does, if any says so.
  std::string denotation;
  std::vector<std::string> axisDenotations;
  /// Whether it is an input that the file's outputs did not need.
  bool isUnused = false;
};

struct Annotations {
  Annotation model;
  Annotation graph;
  std::string domain;
  int64_t version = 0;

  /// Those of the ONNX file that the model came from. Both are 0 for any other model.
  int64_t opset = 0;
  int64_t irVersion = 0;
  /// That file's inputs in order, also those that have an initializer.
  ValueIds inputs;
  /// By `Origin::source`.
  std::map<std::string, NodeAnnotation> nodes;
  std::map<ValueId, ValueAnnotation> values;
};

}  // namespace dodiff
