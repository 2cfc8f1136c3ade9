#pragma once

// A checkpoint may leave out the weights of its base, and hold only their types and checksums.

#include <functional>

#include "graph/graph.h"

namespace dodiff {

/// For saving: the checksum of a variable or constant, of the model's graph or of a region, if it is to be left out.
using LeaveOut = std::function<std::optional<uint64_t>(const Graph& graph, ValueId leaf)>;

struct LeftOutWeight {
  /// Absent for a constant that is in a region or has a made-up name, and so is known by its contents alone.
  std::optional<std::string> name;
  Type type;
  uint64_t checksum = 0;
};

/// For loading: the weight itself. Throws if there is none with that type and checksum.
using FindLeftOut = std::function<std::shared_ptr<StoredVariable>(const LeftOutWeight&)>;

}  // namespace dodiff
