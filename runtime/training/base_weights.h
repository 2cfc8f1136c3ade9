#pragma once

#include <mutex>
#include <tuple>

#include <absl/container/flat_hash_map.h>

#include "graph/graph.h"

namespace dodiff {

/// Knows a model's *base*: the variables and constants that still hold what they held before it was first trained.
/// Whatever has been written or added since may carry what training has learned. It also remembers checksums.
class BaseWeights {
 public:
  BaseWeights() = default;
  BaseWeights(const BaseWeights&) = delete;
  BaseWeights& operator=(const BaseWeights& other);

  /// To be called before training changes a weight. Only the first call counts, and until then all weights are base.
  void fix(const Graph& graph);
  /// Lets go of the weights that the graph no longer has.
  void prune(const Graph& graph);

  // These take a variable or a constant, and are thread-safe.
  bool contains(const Value& leaf) const;
  /// Of its bytes, which are hashed once for each value that it takes. A packed variable is unpacked only meanwhile.
  uint64_t checksumOf(const Value& leaf) const;

 private:
  /// Identifies contents: a variable's version, or a constant's address and length.
  using Key = std::tuple<uint64_t, const std::byte*, size_t>;
  struct Entry {
    /// Keeps the address from being given to another constant.
    std::optional<Tensor> constant;
    bool isBase = false;
    std::optional<uint64_t> checksum{};
  };

  static Key keyOf(const Value& leaf);

  bool isFixed_ = false;
  mutable std::mutex mutex_;
  mutable absl::flat_hash_map<Key, Entry> entries_;
};

/// Visits the variables and constants of the graph and of its regions.
void forEachWeight(const Graph& graph, const std::function<void(const Value&)>& visit);

}  // namespace dodiff
