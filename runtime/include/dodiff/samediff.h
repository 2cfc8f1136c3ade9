#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <dodiff/dump.h>
#include <dodiff/editing.h>
#include <dodiff/evaluation.h>
#include <dodiff/executable.h>
#include <dodiff/files.h>
#include <dodiff/fit.h>
#include <dodiff/init.h>
#include <dodiff/metadata.h>
#include <dodiff/minimize.h>
#include <dodiff/quantization.h>
#include <dodiff/sdvariable.h>
#include <dodiff/trainer.h>
#include <dodiff/training.h>
#include <dodiff/weights.h>

namespace dodiff {

/// While it lives, new names in its graph begin with the scope's name and a slash. Scopes nest.
class DODIFF_API NameScope {
 public:
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  friend class SameDiff;
  NameScope(std::shared_ptr<Graph> graph, const std::string& name);

  std::shared_ptr<Graph> graph_;
  std::string outer_;
};

/// A graph with its variables' values. Ops on its SDVariables add to it.
///
/// Threads may call its const functions at once, as long as none changes it or adds an op meanwhile.
/// Whatever takes a name throws if no value has it; whatever gives one throws if it is taken.
class DODIFF_API SameDiff {
 public:
  SameDiff();
  SameDiff(SameDiff&&) noexcept;
  SameDiff& operator=(SameDiff&&) noexcept;
  ~SameDiff();

  /// Reads dodiff's own files, ONNX, frozen TensorFlow graphs and SameDiff's FlatBuffers.
  /// The model does not depend on the file afterwards, unless the options ask for mapping.
  static SameDiff load(const std::filesystem::path& path, const LoadOptions& options = {});
  /// As .ddg, .txtpb, .json or .onnx. It replaces the file in one step, so a failure leaves the earlier one whole.
  /// A .onnx file holds only what `outputs()` need outside training. That throws if an op has no standard form.
  void save(const std::filesystem::path& path, const SaveOptions& options = {}) const;
  /// Sets variables and constants from a .safetensors or .npz file, the index.json of a sharded one, or a folder with
  /// such a checkpoint. An array goes to the weight of its name or alias, with the cast and the transpose that it
  /// needs. Throws, before anything changes, if the file is damaged, if no array matches, or if one does not fit its
  /// weight.
  WeightReport loadWeights(const std::filesystem::path& path, const LoadWeightsOptions& options = {});
  /// As .safetensors or .npz. A weight that has aliases gets their names and their layout.
  void saveWeights(const std::filesystem::path& path, const SaveWeightsOptions& options = {}) const;
  /// Empty, until it is set or loaded. Edits, copies and checkpoints keep it.
  Metadata getMetadata() const;
  /// Replaces all of it. The properties that the model already had keep their order in its files.
  void setMetadata(const Metadata& metadata);

  /// An input. Each size is a number, a name such as "batch", or `Dim::unknown()`.
  SDVariable placeHolder(const std::string& name, DType dtype, const Shape& shape);
  /// A value that training changes.
  SDVariable var(const std::string& name, const Tensor& value);
  SDVariable var(const std::string& name, DType dtype, const Sizes& shape, const WeightInit& init = init::zero());
  SDVariable constant(const std::string& name, const Tensor& value);
  SDVariable constant(const Tensor& value);
  [[nodiscard]] NameScope withNameScope(const std::string& name);

  bool hasVariable(const std::string& name) const;
  SDVariable getVariable(const std::string& name) const;
  /// The values whose name or alias matches a pattern with a shell's wildcards, in order. Throws if there are none.
  std::vector<SDVariable> find(const std::string& pattern) const;
  /// All values of one kind, in the order of their declaration.
  std::vector<SDVariable> variables(VariableType kind) const;
  std::vector<SDVariable> inputs() const { return variables(VariableType::placeholder); }
  /// Those that were set or, if none were, the results that no op reads.
  std::vector<SDVariable> outputs() const;
  void setOutputs(const VariableList& outputs);

  /// The name is taken as it is, whatever the name scope.
  void renameVariable(const VariableRef& variable, const std::string& name);
  /// The value of a variable or a constant. Throws for anything else, as do the next three.
  Tensor getArrForVarName(const std::string& name) const;
  /// The type and shape must stay the same. An `Executable` keeps the constants that it was compiled with.
  void setArrayForVariable(const VariableRef& variable, const Tensor& value);
  /// Lets constants be trained. Variables stay as they are.
  void convertToVariables(const VariableList& constants);
  /// Fixes variables at their values, and forgets their updater state. To pause their training, use `freeze`.
  void convertToConstants(const VariableList& variables);
  /// Makes one weight of several variables of one type. The first keeps its value, and the others become names for it.
  void tieVariables(const VariableList& variables);
  /// Gives each node that shares a variable a copy of its own: the first keeps "w", and the others get "w_1" and so on.
  /// Names that were tied to it become variables again. For such a name, only that one does.
  void untieVariable(const VariableRef& variable);
  /// Quantizes the weights of matmuls, convolutions and embeddings. Throws, and changes
  /// nothing, if a pattern matches nothing, if there is no such weight, or if a weight or the data is not finite.
  QuantizeReport quantize(const QuantizeOptions& options);
  /// An independent copy, with the variables' values and the state of training.
  SameDiff dup() const;

  /// Adds a copy of what `callee` computes from `inputs`, and returns its outputs by their names there. An input may
  /// stand for any value of the callee. A further call with the same scope shares the weights, as does a graph that
  /// invokes itself. Throws, and adds nothing, if an input is missing or does not fit.
  VariableMap invoke(const SameDiff& callee, const VariableMap& inputs, const InvokeOptions& options = {});
  /// Lets all that reads `old` read the replacement, which may itself be computed from `old`. The name of an op's
  /// result passes to the replacement, and ops that only `old` needed are removed. Throws, and changes nothing, if the
  /// types differ, if it would make a cycle, or if the graph has gradients that lead through `old`.
  void replace(const VariableRef& old, const VariableRef& replacement);
  /// Removes all that the outputs and the losses do not need, variables and placeholders included.
  void removeUnused();

  /// Gives a low-rank adapter to each matmul, convolution and embedding whose module or weight matches a pattern, and
  /// freezes all other variables. The results stay the same until it is trained. Returns the modules' paths.
  std::vector<std::string> addLora(const std::vector<std::string>& patterns, const LoraOptions& options = {});
  /// Adds the adapters to their layers' weights, and removes them. Quantized weights that have one become floats.
  void mergeLora();
  /// Writes PEFT's adapter folder, which also gets the other trainable variables, such as those of a new head.
  void saveLora(const std::filesystem::path& folder, const PeftOptions& options = {}) const;
  /// Reads such a folder. Its adapters take the place of any that the model has. Throws, and changes nothing, if a part
  /// of it fits nothing in the model.
  void loadLora(const std::filesystem::path& folder);

  /// A table of the values, with their types and the number of parameters. It also lists the variables that several
  /// nodes share, and those that were one in an imported file.
  std::string summary() const;
  std::string dump(const DumpOptions& options = {}) const;

  /// Fixes all randomness from here on: initial weights, random ops and the order of examples. The default is 0.
  void setSeed(uint64_t seed);
  /// For all that is run, compiled or trained from here on.
  void setCompileOptions(const CompileOptions& options);

  /// Returns the outputs by name. Only the placeholders that they reach need feeds. A feed may also stand in for any
  /// other value, such as a variable. Throws if a feed is missing or of the wrong type or shape.
  TensorMap output(const TensorMap& feeds, const VariableList& outputs) const;
  Tensor outputSingle(const TensorMap& feeds, const VariableRef& output) const;
  /// The gradients of `sum(loss)`, under the names of `variables`. The graph does not change.
  TensorMap calculateGradients(const TensorMap& feeds, const VariableRef& loss, const VariableList& variables) const;
  /// `fed` lists values other than placeholders that each run will feed.
  Executable compile(const VariableList& outputs, const VariableList& fed = {}) const;

  /// Training minimizes the sum of their elements. If none are set, a graph's only output is its loss.
  void setLossVariables(const VariableList& losses);
  void addLossVariable(const VariableRef& loss);
  /// Those that were set.
  std::vector<SDVariable> getLossVariables() const;
  /// Training goes on with the new settings. A variable keeps its updater state until an updater of another kind
  /// makes a step on it. Throws if a setting is out of range.
  void setTrainingConfig(const TrainingConfig& config);
  /// The defaults, until one is set or loaded.
  TrainingConfig getTrainingConfig() const;

  /// Training leaves frozen variables as they are, and spends no work on their gradients. A name may be a pattern with
  /// a shell's wildcards, such as "layer1.*". Throws if one matches no variable.
  void freeze(const VariableList& patterns);
  void unfreeze(const VariableList& patterns);
  /// The floating-point variables that are neither frozen nor a batch norm's running statistics.
  std::vector<SDVariable> trainableVariables() const;

  /// Trains the trainable variables that the loss reaches. A further call goes on where this one ended.
  ///
  /// Arrays that are missing, differ in length, do not fit or have a label out of range throw before anything changes.
  /// A step whose loss, gradient or new value is not finite changes nothing. It throws, and names the example if the
  /// data holds a NaN or an infinity. A further call begins with that step.
  History fit(const DataSet& data, const FitOptions& options);
  History fit(const DataSet& data, int64_t epochs = 1);
  /// One step on one batch, whatever the configuration says about batches. Returns the loss from before the update.
  double fitBatch(const TensorMap& batch);
  /// The median time of each kernel of that step, after one run to warm up. Nothing changes.
  std::vector<KernelProfile> profileTraining(const TensorMap& batch, int repeats = 10);
  TrainingProgress getTrainingProgress() const;
  /// Forgets the progress and the updater's state, also those of all trainers, but keeps the variables.
  void resetTraining();
  /// An independent copy whose variables are their averages over training (`TrainingConfig::emaDecay`), to evaluate or
  /// to save. It has no state of training. Throws if no trainer has an average.
  SameDiff averaged() const;
  /// Sets this model's own variables to those averages. Training can go on from there.
  void adoptAverage();

  /// Adds a trainer that minimizes `sum(loss)` over the variables that match now, as for `freeze`. The model keeps it,
  /// and saves it. One with this loss and these variables that came from a file or through `dup` is taken up instead,
  /// with its state. Throws if the loss depends on none of the variables, or as `setTrainingConfig` does.
  Trainer trainer(const VariableRef& loss, const VariableList& variables, const TrainingConfig& config = {});
  /// In the order in which they were added.
  std::vector<Trainer> trainers();
  /// Frees its compiled step and its state.
  void removeTrainer(const Trainer& trainer);

  /// Like `save` to .ddg, .txtpb or .json, but with all that training needs to go on exactly, for all trainers. `load`
  /// reads it, unless it is without its base. Such a one is refused the place of the file that the model came from.
  void saveCheckpoint(const std::filesystem::path& path, const CheckpointContents& contents = {}) const;
  /// Takes the variables, the seed and the state of all training from a checkpoint of this model. The configurations
  /// and what is frozen stay. Throws, and changes nothing, if it has other variables or trainers, or another base.
  void restoreCheckpoint(const std::filesystem::path& path);

  /// Computes `predictions` batch by batch, in inference mode, and gives them to each metric with the array `labels`.
  void evaluate(const DataSet& data, const VariableRef& predictions, const std::string& labels,
                const std::vector<std::reference_wrapper<Metric>>& metrics) const;

  /// Moves these f32 or f64 variables from their values to a local minimum of `sum(loss)`, in inference mode and with
  /// one draw of any random numbers. However it ends, also by an exception, they hold the best point so far.
  /// A further call with the same loss and variables compiles nothing. Throws if an option is out of range, if the loss
  /// does not depend on any of the variables, or as `calculateGradients` does.
  Minimum minimize(const VariableRef& loss, const VariableList& variables, const TensorMap& feeds = {},
                   const Lbfgs& options = {});
  /// The same for the sum of the squares of `residuals`, which may have any shape. It computes their whole Jacobian.
  Minimum leastSquares(const VariableRef& residuals, const VariableList& variables, const TensorMap& feeds = {},
                       const LevenbergMarquardt& options = {});

 private:
  friend class Trainer;
  struct Impl;
  explicit SameDiff(std::shared_ptr<Impl> impl);

  /// Trainers point to it weakly.
  std::shared_ptr<Impl> impl_;
};

}  // namespace dodiff
