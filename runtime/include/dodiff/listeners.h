#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <string>

#include <dodiff/fit.h>

namespace dodiff {

enum class ProgressStyle : uint8_t {
  lines,  ///< A line every ten seconds, for a log.
  bar,    ///< One line that is redrawn, for a terminal.
};

struct CheckpointOptions {
  /// A checkpoint is saved when this many steps of the call have passed. 0 stands for never.
  int64_t everySteps = 0;
  /// The same for whole epochs.
  int64_t everyEpochs = 1;
  /// The same for the time since the last one.
  double everySeconds = 0;
  /// See `CheckpointContents`.
  bool withoutBase = false;
};

struct EarlyStoppingOptions {
  /// The call ends after this many epochs in a row without an improvement.
  int64_t patience = 3;
  /// A loss is an improvement if it is below the best one by more than this.
  double minImprovement = 0;
  /// Whether the call ends with the variables of its best epoch.
  bool restoreBest = true;
};

namespace listeners {

/// Reports the steps, and each epoch's losses, on rank 0. The stream has to outlive the listener.
DODIFF_API Listener progress(std::ostream& stream, ProgressStyle style = ProgressStyle::lines);

/// Calls `SameDiff::saveCheckpoint` on rank 0, as the options say and when the call ends or is stopped.
DODIFF_API Listener checkpoints(const std::filesystem::path& path, const CheckpointOptions& options = {});

/// Watches the validation loss or, without validation data, the training loss.
DODIFF_API Listener earlyStopping(const EarlyStoppingOptions& options = {});

}  // namespace listeners

/// An SVG chart of the losses over the steps.
DODIFF_API std::string lossCurveSvg(const History& history);

}  // namespace dodiff
