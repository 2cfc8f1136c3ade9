#pragma once

// What `SameDiff::dump` shows. The text is for people, and may change from one release to the next.

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include <dodiff/sdvariable.h>

namespace dodiff {

enum class DumpStage : uint8_t {
  graph,      ///< As it was built.
  optimized,  ///< For one set of sizes, after the passes.
  plan,       ///< The same, with each node's kernels and memory.
};

enum class DumpFormat : uint8_t {
  text,
  colouredText,  ///< For a terminal.
  dot,           ///< A drawing for Graphviz.
  json,
};

struct DumpOptions {
  DumpStage stage = DumpStage::graph;
  DumpFormat format = DumpFormat::text;
  /// The sizes that names such as "batch" stand for. The later stages take 1 for any that is left out.
  std::map<std::string, int64_t> dims{};
  /// What to compute. If empty: the whole graph at the first stage, and the graph's outputs at the later ones.
  VariableList outputs{};
  /// The last pass of the stage `optimized`, such as "simplify". If empty, all run.
  std::string afterPass{};
  /// The name of a value. If given, only the nodes within `radius` steps of it are shown.
  std::string around{};
  int64_t radius = 2;
  /// A drawing folds the name scopes of this depth into boxes; 0 folds none. By default, as many as legibility needs.
  std::optional<int64_t> foldDepth{};
};

}  // namespace dodiff
