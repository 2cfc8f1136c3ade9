#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <dodiff/samediff.h>

namespace dodiff::test {

/// One of dodiff's readers of files, as a target for fuzzing.
struct Reader {
  /// Throws if there is none of that name.
  static const Reader& named(std::string_view name);
  static const std::vector<Reader>& all();

  /// Reads the bytes as a file, and uses what they hold: a model is printed, differentiated, compiled and run. All that
  /// happens within small limits. Returns whether the file could be read; any fault but an `Error` is a bug.
  bool tryOn(std::string_view bytes) const;

  std::string name;
  std::string extension;
};

/// A model with one trainer. The reader "graph" restores into it what does not load by itself.
SameDiff checkpointedModel();

}  // namespace dodiff::test
