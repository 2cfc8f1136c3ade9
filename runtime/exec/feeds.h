#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace dodiff {

/// Checks a caller's tensors against the placeholders of a graph.
class Feeds {
 public:
  /// `ignored` names the feeds that a caller may give although the graph has no use for them.
  Feeds(const Graph& graph, std::set<std::string> ignored);

  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Type>& types() const { return types_; }
  /// The feeds in the order of the placeholders. Throws if one is missing or unknown. Where `given` has a tensor for a
  /// placeholder, it takes the place of the feed.
  std::vector<Tensor> inOrder(const TensorMap& feeds, std::span<const std::optional<Tensor>> given = {}) const;

  /// What a size of the placeholders is in these feeds, if one of them has it.
  std::optional<int64_t> sizeIn(const TensorMap& feeds, const Dim& size) const;
  /// Throws unless each input has its placeholder's type, and axes of the same name have the same size. Allocates
  /// nothing.
  void check(std::span<const Tensor> inputs) const;
  /// Throws unless the tensor has the type of that placeholder.
  void checkOne(const Tensor& tensor, size_t input) const;

 private:
  struct InputAxis {
    size_t input;
    size_t axis;
  };

  std::vector<std::string> names_;
  std::vector<Type> types_;
  /// The names that a caller may give: those above, and the ignored ones.
  std::set<std::string> known_;
  /// Pairs of axes that have the same name.
  std::vector<std::pair<InputAxis, InputAxis>> sameNamed_;
};

/// The names of all placeholders.
std::set<std::string> placeholderNames(const Graph& graph);

}  // namespace dodiff
