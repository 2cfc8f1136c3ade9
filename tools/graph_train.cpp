#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <csignal>
#include <iostream>

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <dodiff/array_io.h>
#include <dodiff/error.h>
#include <dodiff/files.h>
#include <dodiff/listeners.h>

#include "tools/shared/data_arrays.h"
#include "tools/shared/head_flags.h"
#include "tools/shared/lora_flags.h"
#include "tools/shared/loss_flags.h"
#include "tools/shared/run_flags.h"
#include "tools/shared/tie_flags.h"
#include "tools/shared/training_flags.h"
#include "tools/shared/weight_flags.h"

namespace dodiff::tools {
namespace {

namespace fs = std::filesystem;

volatile std::sig_atomic_t interrupted = 0;

/// The first signal lets the step end. A second one ends the process.
Listener stopOnSignal() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = 1; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // Unless under nohup.
  // A log that nobody reads any more, or a file that is too large, is an error like any other.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  const Listener::Hook check = [](FitState& fit) { fit.stop = fit.stop || interrupted != 0; };
  const Listener::Hook end = [](FitState& fit) {
    if (interrupted != 0) throw Error(fmt::format("interrupted after step {}", fit.model.getTrainingProgress().steps));
  };
  return {.fitStarted = check, .stepDone = check, .epochDone = check, .fitDone = end};
}

/// Appends the time before each step's end, in milliseconds.
Listener stopwatch(std::vector<double>& times) {
  return {.stepDone = [&times, last = std::chrono::steady_clock::now()](FitState&) mutable {
    const auto start = std::exchange(last, std::chrono::steady_clock::now());
    times.push_back(std::chrono::duration<double, std::milli>(last - start).count());
  }};
}

/// Calls `mpi::world`, from a library that is installed only on request.
std::shared_ptr<Communicator> allRanks() {
  // MPI's plug-ins look for its symbols in the global scope.
  void* const library = dlopen(DODIFF_MPI_LIBRARY, RTLD_NOW | RTLD_GLOBAL);
  void* const world = library != nullptr ? dlsym(library, "_ZN6dodiff3mpi5worldEv") : nullptr;
  if (world == nullptr) throw Error(fmt::format("--distributed needs dodiff's MPI package: {}", dlerror()));
  return reinterpret_cast<decltype(&mpi::world)>(world)();
}

void waitForAll(Communicator& ranks) {
  std::array token = {Tensor::scalar(0.0)};
  ranks.sum(token);
}

std::string jsonOf(double number) { return std::isfinite(number) ? fmt::to_string(number) : "null"; }

std::string jsonOf(const std::vector<double>& numbers) {
  std::vector<std::string> items;
  for (const double number : numbers) items.push_back(jsonOf(number));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

bool isSameFile(const fs::path& a, const fs::path& b) {
  return fs::weakly_canonical(fs::absolute(a)) == fs::weakly_canonical(fs::absolute(b));
}

class GraphTrain : public Tool {
  void declare(CLI::App& app) override {
    app.description("Trains a model. What the flags leave out comes from its stored training configuration.");
    app.footer(
        "Examples:\n"
        "  graph-train model.ddg --data train.npz --loss cost --updater adam --lr 1e-3 --epochs 10 --save trained.ddg\n"
        "  graph-train net.onnx --data train.npz --attach-loss cross-entropy --validation test.npz --plot loss.svg\n"
        "  graph-train bert.onnx --data train.npz --pool mean --head 2 --attach-loss cross-entropy --save tuned.onnx\n"
        "  mpirun -n 2 graph-train model.ddg --data train.npz --distributed --checkpoint run.ddg --resume");
    const CLI::Validator positive = CLI::Range(int64_t{1}, INT64_MAX).description("");
    // CLI11 would take an empty value, as from an unset shell variable, for an absent flag.
    const auto nonEmpty = [](const std::string& path) { return path.empty() ? "the path is empty" : ""; };
    app.add_option("MODEL", modelPath_, "The model's file, or a checkpoint")->required()->type_name("");
    app.add_option("--data", dataPath_, "A .npz file with an array for each placeholder")->type_name("FILE");
    app.add_option("--validation", validationPath_, "The same, for a loss after each epoch and scores at the end")
        ->type_name("FILE");
    addLoadFlags(app, loadOptions_);
    lossFlags_.declare(app);
    trainingFlags_.declare(app);
    tieFlags_.declare(app);
    weightFlags_.declare(app);
    headFlags_.declare(app);
    loraFlags_.declare(app);
    loraFlags_.declareForTraining(app);
    app.add_option("--patience", patience_, "Stop after N epochs without a better loss, and keep the best weights")
        ->check(positive)
        ->type_name("N");
    app.add_option("--save", savePath_, "Write the trained model")->check(nonEmpty)->type_name("MODEL");
    app.add_option("--save-ema", averagePath_, "Write the model with the average of its weights")
        ->check(nonEmpty)
        ->type_name("MODEL");
    app.add_option("--plot", plotPath_, "Draw the loss curve as SVG")->check(nonEmpty)->type_name("FILE");
    CLI::Option* checkpoint =
        app.add_option("--checkpoint", checkpointPath_, "Write a checkpoint after each epoch, and at the end")
            ->check(nonEmpty)
            ->type_name("FILE");
    app.add_option("--checkpoint-every", checkpointSteps_, "Also write it every N steps")
        ->check(positive)
        ->needs(checkpoint)
        ->type_name("N");
    app.add_flag("--without-base", contents_.withoutBase, "Leave the frozen weights out of checkpoints");
    app.add_flag("--resume", resumes_, "Finish the same command from its checkpoint, if there is one");
    runFlags_.declare(app);
    app.add_flag("--distributed", isDistributed_, "Share each batch among the ranks of mpirun")
        ->excludes("--bench")
        ->excludes("--profile")
        ->excludes("--trace");
  }

  void run() override {
    const std::shared_ptr<Communicator> ranks = isDistributed_ ? allRanks() : nullptr;
    isFirstRank_ = !ranks || ranks->rank() == 0;
    if (isFirstRank_) checkOutputs();
    load(ranks ? ranks->rankCount() : 1);
    const bool onlyMeasures = runFlags_.benchSeconds && !trainingFlags_.steps && !trainingFlags_.epochs;
    const bool onlySaves = trainingFlags_.steps == 0 && !dataPath_ && !resumes_;
    if (!onlyMeasures && !onlySaves) train(ranks);
    if (!isFirstRank_) return;

    withoutTimeout([&] { save(); });
    if (plotPath_) saveText(lossCurveSvg(history_), *plotPath_);
    const LossFlags::Scores scores = validation_ ? lossFlags_.score(model_, *validation_) : LossFlags::Scores{};
    figures_.insert(scores.figures.begin(), scores.figures.end());
    if (runFlags_.benchSeconds) benchmark();
    figures_["peak_memory_mb"] = peakMegabytes();
    if (runFlags_.json) {
      printJson();
    } else {
      printText(scores.text);
    }
    runFlags_.showProfile([&] { return model_.profileTraining(sample()); });
  }

  /// So that a mistyped path shows before the training, and not after it.
  void checkOutputs() const {
    if (savePath_) checkSavePath(*savePath_, FileKind::model);
    if (averagePath_) checkSavePath(*averagePath_, FileKind::model);
    for (const std::optional<fs::path>& other : {savePath_, checkpointPath_}) {
      if (averagePath_ && other && isSameFile(*averagePath_, *other))
        throw Error(fmt::format("{}: --save-ema needs a file of its own", other->string()));
    }
    if (checkpointPath_) checkSavePath(*checkpointPath_, FileKind::checkpoint);
    if (contents_.withoutBase && isSameFile(checkpoint(), modelPath_))
      throw Error(fmt::format("{}: a checkpoint without the base would replace the base", modelPath_.string()));
    if (plotPath_ && plotPath_->has_extension() && plotPath_->extension() != ".svg")
      throw Error(fmt::format("{}: the plot is drawn as SVG, so its extension must be .svg", plotPath_->string()));
    for (const std::optional<fs::path>& text : {plotPath_, std::optional<fs::path>(runFlags_.tracePath)}) {
      if (!text) continue;
      checkSavePath(*text, FileKind::text);
      for (const auto& other :
           {std::optional(modelPath_), dataPath_, validationPath_, savePath_, averagePath_, checkpointPath_}) {
        if (other && isSameFile(*text, *other))
          throw Error(fmt::format("{}: a plot or trace would replace this model or data", text->string()));
      }
    }
  }

  /// Throws if an array that cannot be read is an input or the labels, or has their lengths.
  TensorMap loadData(const fs::path& path) const {
    SkippedArrays skipped;
    TensorMap data = loadArrays(path, loadOptions_, skipped);
    for (const auto& [array, reason] : skipped) {
      const bool isLengths = array.ends_with(lengthsNameOf(""));
      const std::string name = array.substr(0, array.size() - (isLengths ? lengthsNameOf("").size() : 0));
      const bool isInput =
          model_.hasVariable(name) && model_.getVariable(name).getVariableType() == VariableType::placeholder;
      if (isInput || lossFlags_.readsLabels(name)) throw Error(reason);
    }
    return data;
  }

  void prepareValidation(TensorMap& data) const {
    try {
      lossFlags_.checkLabels(data);
    } catch (const Error& error) {
      throw Error(fmt::format("validation: {}", error.what()));
    }
    lossFlags_.addPadding(data);
  }

  void load(int rankCount) {
    figures_["load_ms"] = millisecondsOf([&] { model_ = SameDiff::load(modelPath_, loadOptions_); });
    if (dataPath_) data_ = loadData(*dataPath_);
    if (validationPath_) validation_ = loadData(*validationPath_);
    tieFlags_.applyTo(model_);
    weightFlags_.applyTo(model_);
    runFlags_.applyTo(model_);
    const std::vector<SDVariable> head = headFlags_.applyTo(model_);
    loraFlags_.addTo(model_);
    model_.unfreeze(head);
    lossFlags_.applyTo(model_, data_);
    lossFlags_.checkLabels(data_);
    lossFlags_.addPadding(data_);
    if (validation_) prepareValidation(*validation_);
    trainingFlags_.applyTo(model_, data_, rankCount);
    if (averagePath_ && model_.getTrainingConfig().emaDecay == 0) throw Error("--save-ema needs --ema");
  }

  fs::path checkpoint() const {
    return checkpointPath_.value_or(savePath_.value_or(modelPath_.filename()).replace_extension(".checkpoint.ddg"));
  }

  TensorMap sample() const { return firstBatch(data_, model_.getTrainingConfig().batchSize); }

  void train(const std::shared_ptr<Communicator>& ranks) {
    std::vector<double> times;
    FitOptions options{.epochs = trainingFlags_.epochs, .steps = trainingFlags_.steps, .communicator = ranks};
    if (validation_) options.validation = *validation_;
    if (resumes_) options.resumeFrom = checkpoint();
    options.listeners = {stopwatch(times)};
    if (!runFlags_.json) {
      options.listeners.push_back(
          listeners::progress(std::cout, isatty(STDOUT_FILENO) != 0 ? ProgressStyle::bar : ProgressStyle::lines));
    }
    if (patience_) options.listeners.push_back(listeners::earlyStopping({.patience = *patience_}));
    if (checkpointPath_)
      options.listeners.push_back(listeners::checkpoints(
          *checkpointPath_, {.everySteps = checkpointSteps_, .withoutBase = contents_.withoutBase}));
    options.listeners.push_back(stopOnSignal());
    try {
      history_ = model_.fit(data_, options);
    } catch (const std::exception& error) {
      if (times.empty() && interrupted == 0) throw;
      std::string message = error.what();
      if (isFirstRank_) withoutTimeout([&] { message += "; " + saveUnfinished(error); });
      // As soon as one rank has failed, mpirun kills the others, also in the midst of a save.
      if (ranks) waitForAll(*ranks);
      throw Error(message);
    }

    if (times.empty()) return;
    figures_["compile_ms"] = times[0];
    figures_["step_ms"] = medianOf(std::move(times));
  }

  /// Says where the run is now. One that has failed may have diverged before, so it replaces no earlier file.
  std::string saveUnfinished(const std::exception& cause) const {
    const bool hasFailed = interrupted == 0 && dynamic_cast<const Cancelled*>(&cause) == nullptr;
    const fs::path file =
        rescue(hasFailed && fs::exists(checkpoint()) ? checkpoint().replace_extension(".failed.ddg") : checkpoint());
    std::string message = file == checkpoint()
                              ? fmt::format("the same command with --resume goes on from {}", file.string())
                              : fmt::format("a checkpoint is in {}", file.string());
    if (interrupted != 0 || !savePath_ || fs::exists(*savePath_)) return message;
    try {
      model_.save(*savePath_);
      return fmt::format("the model after step {} is in {}, and {}", model_.getTrainingProgress().steps,
                         savePath_->string(), message);
    } catch (const Error&) {
      return message;
    }
  }

  /// The training is not lost if the model cannot be written there, or in that format.
  void save() {
    try {
      if (averagePath_) {
        SameDiff averaged = model_.averaged();
        loraFlags_.merge(averaged);
        averaged.save(*averagePath_);
      }
      // The checkpoint after a failure needs the adapters as they are.
      std::optional<SameDiff> merged = loraFlags_.merges() ? std::optional(model_.dup()) : std::nullopt;
      SameDiff& finished = merged ? *merged : model_;
      loraFlags_.finish(finished);
      if (savePath_) finished.save(*savePath_);
    } catch (const std::exception& error) {
      const std::string file = rescue(checkpoint()).string();
      if (!contents_.withoutBase) throw Error(fmt::format("{}; the trained model is in {}", error.what(), file));
      throw Error(fmt::format("{}; to save it elsewhere, add --checkpoint {} --resume", error.what(), file));
    }
  }

  /// Writes a checkpoint, and returns its path. If that folder is full or gone, it takes the temporary one.
  fs::path rescue(const fs::path& file) const {
    try {
      model_.saveCheckpoint(file, contents_);
      return file;
    } catch (const Error&) {
      const fs::path spare = fs::temp_directory_path() / fmt::format("graph-train-{}.checkpoint.ddg", getpid());
      model_.saveCheckpoint(spare, contents_);
      return spare;
    }
  }

  void benchmark() {
    const TensorMap batch = sample();
    if (history_.stepLosses.empty()) {
      figures_["compile_ms"] = millisecondsOf([&] { history_.stepLosses.push_back(model_.fitBatch(batch)); });
    }
    figures_["median_ms"] = medianMilliseconds([&] { model_.fitBatch(batch); }, *runFlags_.benchSeconds);
  }

  void printJson() const {
    std::cout << '{';
    for (const auto& [name, figure] : figures_) std::cout << fmt::format(R"("{}": {}, )", name, jsonOf(figure));
    if (validation_) std::cout << fmt::format(R"("validation_losses": {}, )", jsonOf(history_.validationLosses));
    std::cout << fmt::format(R"("losses": {}}})", jsonOf(history_.stepLosses)) << '\n';
  }

  void printText(const std::string& scores) const {
    const std::vector<double>& losses = history_.stepLosses;
    if (!losses.empty()) {
      std::cout << fmt::format("loss {:.5g} in step 1, {:.5g} in step {}\n", losses.front(), losses.back(),
                               losses.size());
    }
    std::cout << scores;
    if (runFlags_.benchSeconds) {
      std::cout << fmt::format("median {:.4g} ms; compiling and the first step took {:.4g} ms\n",
                               figures_.at("median_ms"), figures_.at("compile_ms"));
    }
  }

  fs::path modelPath_;
  std::optional<fs::path> dataPath_;
  std::optional<fs::path> validationPath_;
  std::optional<fs::path> savePath_;
  std::optional<fs::path> averagePath_;
  std::optional<fs::path> plotPath_;
  std::optional<fs::path> checkpointPath_;
  int64_t checkpointSteps_ = 0;
  CheckpointContents contents_;
  std::optional<int64_t> patience_;
  bool resumes_ = false;
  bool isDistributed_ = false;
  LoadOptions loadOptions_;
  LossFlags lossFlags_;
  TrainingFlags trainingFlags_;
  TieFlags tieFlags_;
  WeightFlags weightFlags_;
  HeadFlags headFlags_;
  LoraFlags loraFlags_;
  RunFlags runFlags_;

  bool isFirstRank_ = true;
  SameDiff model_;
  TensorMap data_;
  std::optional<TensorMap> validation_;
  History history_;
  std::map<std::string, double> figures_ = {{"compile_ms", 0}};
};

}  // namespace
}  // namespace dodiff::tools

int main(int argc, char** argv) { return dodiff::tools::GraphTrain().main(argc, argv); }
