#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <dodiff/export.h>
#include <dodiff/history.h>
#include <dodiff/schedules.h>
#include <dodiff/updaters.h>

namespace dodiff {

/// Some variables with settings of their own, such as `{"head/*", AdamW{1e-3}}`. What is absent is the configuration's.
struct ParameterGroup {
  /// A name, or a pattern with a shell's wildcards, without commas.
  std::string pattern;
  /// Of any kind. The schedule and the warm-up apply to its learning rate too.
  std::optional<Updater> updater{};
  /// Takes the place of both the configuration's decay and AdamW's.
  std::optional<double> weightDecay{};
  std::optional<double> l1{};
  std::optional<double> l2{};
};

/// How a model is trained. It is saved with the graph.
///
/// A step clips the gradients, adds the L1 and L2 terms, runs the updater, and adds the weight decay to its result.
struct TrainingConfig {
  Updater updater = Adam{};
  RateSchedule schedule{};
  ScheduleUnit scheduleUnit = ScheduleUnit::step;
  /// Step i, counted from 1, takes i / warmUpSteps of the scheduled rate until that is all of it.
  int64_t warmUpSteps = 0;

  /// For data in arrays: the examples in one batch, over all ranks together.
  int64_t batchSize = 32;
  /// For data in arrays: whether each epoch takes the examples in a new order, which follows from the graph's seed.
  bool shuffle = true;
  /// For data in arrays: whether an epoch leaves out a last batch that is not full.
  bool skipShortBatch = false;
  /// The batches in one step, whose loss and gradients are those of one batch with all their examples.
  int64_t accumulation = 1;

  // Limits, in the order in which they apply. 0 stands for none.
  /// On each element of a gradient.
  double clipValue = 0;
  /// On the Euclidean norm of each variable's gradient.
  double clipNorm = 0;
  /// On the Euclidean norm of all gradients together.
  double clipGlobalNorm = 0;

  /// Adds l1 * sign(w) + l2 * w to the gradient of each variable w.
  double l1 = 0;
  double l2 = 0;
  /// Subtracts weightDecay * w in each step, times the scheduled learning rate if `decayFollowsRate`.
  double weightDecay = 0;
  bool decayFollowsRate = true;
  /// The variables that get no L1, L2 or decay, AdamW's included: names or patterns such as "*bias", without commas.
  std::vector<std::string> unregularized{};

  /// Whether imported batch norms and dropouts train like any other. If not, they keep the mode of their file.
  /// Setting it turns their running statistics from constants into variables.
  bool trainImportedLayers = false;
  /// For ragged arrays that are shuffled: whether a step takes sequences of like length, which need less padding.
  bool groupByLength = false;

  /// A variable belongs to the first group that matches it, if any does. Each group needs at least one variable.
  std::vector<ParameterGroup> groups{};
  /// If above 0, training keeps an exponential moving average (EMA) of the variables, in which the values after each
  /// step count this many times as much as those after the next.
  double emaDecay = 0;
  /// Whether a step leaves alone the rows of an embedding table that it has not gathered, as PyTorch's SparseAdam does.
  /// They then get no momentum, L1, L2 or decay, and their updater state stays as it is.
  bool lazyEmbeddings = false;
};

/// The updater's learning rate in the step that follows this progress, with schedule and warm-up.
DODIFF_API double learningRateAt(const TrainingConfig& config, const TrainingProgress& progress);
/// The same for the variables of a group.
DODIFF_API double learningRateAt(const TrainingConfig& config, const TrainingProgress& progress,
                                 const ParameterGroup& group);

/// A configuration as text: names with values, such as {"updater", "adam"}, {"updater.beta1", "0.9"} or {"l2", "0"}.
/// Those of a group hold its pattern: {"groups[head/*].updater.learningRate", "1e-3"}.
using TrainingSettings = std::vector<std::pair<std::string, std::string>>;

DODIFF_API TrainingSettings toSettings(const TrainingConfig& config);

/// Applies settings in order. Letter case does not count in names, nor in the kinds of updaters and schedules, and
/// another kind starts with its defaults. A group that is not there yet is added, and one without an updater starts
/// from a copy of the configuration's. Throws if a name is unknown or a value cannot be read.
DODIFF_API TrainingConfig withSettings(TrainingConfig config, const TrainingSettings& settings);

}  // namespace dodiff
