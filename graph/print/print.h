#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "graph/model/model.h"

namespace dodiff {

/// A remark to show with a node, or nothing. It is also asked about the nodes inside regions.
using NodeNote = std::function<std::string(const Node&)>;

/// A graph as it is to be shown.
struct View {
  bool shows(NodeId id) const { return shown.empty() || shown[id]; }

  const Graph& graph;
  NodeNote note;
  /// Lines to put above it.
  std::vector<std::string> heading;
  /// For each node. If empty, all are shown.
  std::vector<bool> shown;
};

enum class Colours : uint8_t { none, terminal };

/// A listing with a line for each node, such as `y: f32[batch,10] = mmul(x, w)`, and regions indented below it.
std::string printText(const View& view, Colours colours = Colours::none);
inline std::string printText(const Graph& graph) { return printText(View{graph}); }

/// A drawing for Graphviz. Name scopes are folded into boxes from that depth on; by default as far as legibility needs.
std::string printDot(std::span<const View> views, std::optional<int64_t> depth = {});

std::string printJson(std::span<const View> views);

/// What a model takes, gives and consists of.
struct Overview {
  Overview() = default;
  explicit Overview(const Model& model);

  std::vector<std::string> lines() const;

  /// Each is a name and a type.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> losses;
  /// The variables that several nodes read, and the aliases to which an importer gave values of their own.
  std::vector<std::string> shared;
  std::vector<std::string> separated;
  int64_t variables = 0;
  int64_t parameters = 0;
  int64_t bytes = 0;
  std::map<std::string, int64_t> ops;
  /// What the model says about itself, as lines.
  std::vector<std::string> metadata;
};

/// The overview, and then a table of all values.
std::string printSummary(const Model& model);

}  // namespace dodiff
