#pragma once

#include <filesystem>
#include <string_view>

#include <dodiff/samediff.h>

namespace dodiff::bench {

/// A model and its data in temporary files, for graph-train to run in a process of its own.
class Job {
 public:
  Job(const SameDiff& model, const TensorMap& data);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// One figure of the report of a run with these flags. `launcher` is a command that starts it, such as mpiexec.
  double run(std::string_view figure, std::string_view flags, std::string_view launcher = "") const;

 private:
  std::filesystem::path folder_;
};

}  // namespace dodiff::bench
