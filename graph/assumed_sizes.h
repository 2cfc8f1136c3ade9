#pragma once

// Files declare sizes that their own runtimes never check: ONNX Runtime lets axes of one name differ, and SameDiff
// takes any sizes for a placeholder. Nearly always the declaration is true, so a graph is inferred, differentiated and
// compiled on that assumption. Feeds that contradict it run on the *general graph*, a copy in which those sizes are
// unknown.
//
// A placeholder lists its assumed axes in an attribute. Only a model's own graph has that: in the parts that passes
// work on, all sizes hold.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <absl/functional/function_ref.h>

#include "graph/graph.h"
#include "graph/support/fail.h"

namespace dodiff {

/// The attribute of a placeholder.
inline constexpr std::string_view kAssumedAxes = "assumedAxes";

/// A placeholder whose feeds may have other sizes along these axes. Throws unless the type has them.
ValueId addPlaceholder(Graph& graph, const Type& type, const Sizes& assumedAxes);

bool hasAssumedSizes(const Node& node);
bool hasAssumedSizes(const Graph& graph);

/// All values keep their ids and names. Throws if the graph was built for a value that follows from an assumed size.
Graph generalGraph(const Graph& graph);

/// Compares feeds with what a graph assumes. All else that is wrong with a feed, such as its rank, is left to others.
class AssumedSizes {
 public:
  /// For feeds with these names, which need not all be those of placeholders.
  AssumedSizes(const Graph& graph, const std::vector<std::string>& feeds);

  /// The start of a message, if a feed has another size than is assumed. Otherwise it allocates nothing.
  std::optional<std::string> findContradiction(std::span<const Tensor> feeds) const;
  /// The same for feeds by name, some of which may be missing.
  std::optional<std::string> findContradiction(const TensorMap& feeds) const;

 private:
  struct Feed {
    std::string name;
    Type type;
  };
  struct Axis {
    size_t feed;
    size_t index;
  };
  /// That an axis has its declared number, or else the size of another axis of its name.
  struct Assumption {
    Axis axis;
    std::optional<Axis> namesake;
  };

  /// `feedAt` gives null for a missing feed.
  std::optional<std::string> findContradiction(absl::FunctionRef<const Tensor*(size_t)> feedAt) const;

  std::vector<Feed> feeds_;
  std::vector<Assumption> assumptions_;
};

/// The same for one use, on all of a graph's placeholders.
std::optional<std::string> findContradiction(const Graph& graph, const TensorMap& feeds);

/// Runs `action`. Its errors begin with the contradiction, if there is one, since that is their likely cause.
template <class Action>
decltype(auto) withContradiction(const std::optional<std::string>& contradiction, const Action& action) {
  return contradiction ? withContext([&] { return *contradiction; }, action) : action();
}

}  // namespace dodiff
