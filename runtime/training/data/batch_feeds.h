#pragma once

#include <map>
#include <optional>

#include "runtime/exec/feeds.h"

namespace dodiff {

/// The placeholders that batches feed, and what the graph does with them.
class BatchFeeds : public Feeds {
 public:
  /// A placeholder that the loss reads by itself, and not only through trained layers: labels, or their mask.
  struct Target {
    /// The label that the loss skips, if there is one.
    std::optional<int64_t> ignored;
  };

  /// For a graph that computes a loss, by which these variables are trained.
  BatchFeeds(const Graph& loss, const std::set<const StoredVariable*>& trained);
  /// For a graph that computes predictions. Batches also bring the array `labels`, which needs no placeholder.
  explicit BatchFeeds(const Graph& predictions, const std::optional<std::string>& labels = {});

  /// The arrays that a batch needs: those of the placeholders, in their order, and then the labels.
  const std::vector<std::string>& arrayNames() const { return arrayNames_; }
  /// Null for an array that has no placeholder.
  const Type* typeOf(std::string_view array) const;
  /// Null for an array that is none.
  const Target* target(std::string_view array) const;
  /// The array whose rows are the examples where the arrays differ in length: that whose axis 0 the loss averages or
  /// sums over. Empty if the outputs read no array that has an axis.
  const std::string& counted() const { return counted_; }

 private:
  std::vector<std::string> arrayNames_;
  std::map<std::string, Target, std::less<>> targets_;
  std::string counted_;
};

}  // namespace dodiff
