#pragma once

#include <optional>

#include "tools/shared/feeds.h"

namespace dodiff::tools {

/// Calls to one model, each with the arrays of a file, through a session.
class Series {
 public:
  struct Call {
    TensorMap results;
    double milliseconds;
  };

  /// `inputs` are as for `Feeds`. They go to every call, but those for states only to the first. Each of `carried` is
  /// OUTPUT=INPUT.
  Series(const SameDiff& model, const std::vector<std::string>& inputs, const std::vector<std::string>& carried);

  /// Errors name the file.
  Call run(const std::string& file);

  /// By the names of their inputs.
  TensorMap states() const;

 private:
  const SameDiff& model_;
  Feeds common_;
  /// Known from the first call on.
  std::vector<std::string> inputNames_;
  std::vector<Carry> carried_;
  std::optional<Session> session_;
};

}  // namespace dodiff::tools
