#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include <dodiff/data_set.h>
#include <dodiff/distributed.h>
#include <dodiff/history.h>

namespace dodiff {

class SameDiff;

/// A call of `fit`, as its listeners see it.
struct FitState {
  /// A listener may run or save it, freeze variables, and change its training configuration, except for the settings
  /// about arrays, which hold for the whole call. It must not assign another model to it.
  SameDiff& model;
  const History& history;
  /// How many steps the call makes unless it is stopped. Absent if that depends on a `BatchSource`.
  std::optional<int64_t> plannedSteps;
  /// 0, unless several ranks train together.
  int rank = 0;

  /// Set it to end the call before its next step, on all ranks.
  bool stop = false;
  /// Set it to have the call end with the variables as they are now, unless it is set again later.
  bool isBest = false;

  /// Of the trainer whose call this is.
  TrainingProgress progress{};
};

/// Functions that `fit` calls, on every rank. Any may be empty. An exception from one ends the call.
struct Listener {
  using Hook = std::function<void(FitState&)>;

  /// After the data is checked and a checkpoint is resumed.
  Hook fitStarted{};
  Hook stepDone{};
  /// After validation.
  Hook epochDone{};
  /// Before the variables return to their best values. It is not called after an error.
  Hook fitDone{};
};

struct CheckpointContents {
  /// Leaves out the base: the frozen variables and the constants that are as they were before training began. The file
  /// has their checksums instead, and can be restored only into a model that has the same base.
  bool withoutBase = false;
};

struct FitOptions {
  /// The call ends when it reaches either count; with neither, after one epoch. Steps run on across epochs.
  /// An epoch that an earlier call has begun counts as one.
  std::optional<int64_t> epochs{};
  std::optional<int64_t> steps{};
  /// Its loss is computed after each epoch, in inference mode.
  std::optional<DataSet> validation{};
  std::vector<Listener> listeners{};
  /// A checkpoint of this same call, from an earlier run of the program. If the file exists, the call goes on from
  /// there, and ends with the variables and history that it would have had without the break.
  std::filesystem::path resumeFrom{};
  /// For data-parallel training. Every rank makes the same call, and starts from the variables of rank 0.
  std::shared_ptr<Communicator> communicator{};
};

}  // namespace dodiff
