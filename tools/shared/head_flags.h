#pragma once

#include <optional>
#include <string>

#include <dodiff/samediff.h>

#include "tools/shared/tool.h"

namespace dodiff::tools {

/// --cut, --pool and --head, which turn a pretrained model into one for a new task.
class HeadFlags {
 public:
  void declare(CLI::App& app);
  /// Returns the new head's variables.
  std::vector<SDVariable> applyTo(SameDiff& model) const;

 private:
  /// Makes the cut value the only output, and removes the old head and the old loss.
  SDVariable cut(SameDiff& model) const;
  int64_t featureAxisOf(const SDVariable& features) const;
  /// The input that is 0 where the features are of padding. Empty if all count.
  SDVariable maskFor(const SameDiff& model, const SDVariable& features) const;
  SDVariable pooled(SameDiff& model, const SDVariable& features) const;

  std::optional<std::string> cut_;
  std::optional<std::string> pooling_;
  std::optional<std::string> mask_;
  std::optional<int64_t> featureAxis_;
  std::optional<int64_t> headSize_;
};

}  // namespace dodiff::tools
