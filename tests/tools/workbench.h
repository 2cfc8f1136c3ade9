#pragma once

#include <string>
#include <vector>

#include "tests/support/files.h"
#include "tests/support/process.h"

namespace dodiff::test {

/// A folder in which to run the built tools. It holds:
/// - model.txtpb: `y = x w + b` and `loss = sum((y - target)^2)`, with w = [[1, 2], [3, 4]] and b = [10, 20]
/// - x.npy: [[1, 1], [0, 2]], for which y = [[14, 26], [16, 28]]
/// - batch.npz: that x, and a target for which y - target = [[1, 0], [0, 2]]
class Workbench : public ScratchFolder {
 public:
  Workbench();

  /// Runs a tool with an empty environment.
  Outcome run(std::vector<std::string> command) const;
  /// Checks that the tool succeeds with nothing on stderr, and returns its stdout.
  std::string output(const std::vector<std::string>& command) const;
  /// Checks that the tool ends with this status, nothing on stdout and one line on stderr, and returns that line.
  std::string complaint(const std::vector<std::string>& command, int status = 1) const;
};

}  // namespace dodiff::test
