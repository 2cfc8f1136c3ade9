#include <iostream>
#include <optional>

#include <fmt/ranges.h>

#include <dodiff/array_io.h>
#include <dodiff/error.h>

#include "tools/shared/feeds.h"
#include "tools/shared/model_flags.h"
#include "tools/shared/run_flags.h"
#include "tools/shared/series.h"

namespace dodiff::tools {
namespace {

struct Timing {
  /// With the gradients.
  double loadMs = 0;
  /// With the first run, which plans for the inputs' sizes.
  double compileMs = 0;
  std::optional<double> medianMs;
  /// The mean over a series, without its first call.
  std::optional<double> callMs;
};

void printJson(const Timing& timing) {
  std::cout << fmt::format(R"({{"load_ms": {:.6g}, "compile_ms": {:.6g}, "peak_memory_mb": {:.6g})", timing.loadMs,
                           timing.compileMs, peakMegabytes());
  if (timing.medianMs) std::cout << fmt::format(R"(, "median_ms": {:.6g})", *timing.medianMs);
  if (timing.callMs) std::cout << fmt::format(R"(, "call_ms": {:.6g})", *timing.callMs);
  std::cout << "}\n";
}

void printText(const Executable& executable, const TensorMap& results, const Timing& timing) {
  for (const std::string& name : executable.outputNames()) {
    std::cout << fmt::format("{:?}: {}\n", name, results.at(name).toString());
  }
  if (timing.medianMs) {
    std::cout << fmt::format("median {:.4g} ms; compiling and the first run took {:.4g} ms\n", *timing.medianMs,
                             timing.compileMs);
  }
}

double benchmark(const Executable& executable, const TensorMap& feeds, double seconds) {
  std::vector<Tensor> inputs;
  for (const std::string& name : executable.inputNames()) inputs.push_back(feeds.at(name));
  std::vector<Tensor> outputs(executable.outputNames().size());
  return medianMilliseconds([&] { executable.run(inputs, outputs); }, seconds);
}

void report(const std::optional<Finding>& finding) {
  if (!finding) return;
  if (finding->reachesOutputs) throw Error(finding->message);
  std::cerr << fmt::format("note: {}, which reaches no output\n", finding->message);
}

class GraphRun : public Tool {
  void declare(CLI::App& app) override {
    app.description("Runs a model, and prints or saves its outputs.");
    app.footer(
        "Examples:\n"
        "  graph-run model.ddg --input x=images.npy --save results.npz\n"
        "  graph-run model.ddg --input batch.npz --grad loss --bench 2 --profile\n"
        "  graph-run decoder.onnx --series prompt.npz step1.npz step2.npz --carry 'present.*=past_key_values.*'");
    addRepeatable(app, "--input", inputs_, "Feed the arrays of FILE.npz, or NAME=FILE.npy")->type_name("FILE");
    addRepeatable(app, "--output", outputs_, "Compute this value, not the model's outputs")->type_name("NAME");
    app.add_option("--save", savePath_, "Write the results to a .npz or .safetensors file")->type_name("FILE");
    app.add_flag("--check", check_, "Fail if optimizing changes a result, and name the first pass and node that do");
    app.add_flag("--check-nan", checkNan_,
                 "Fail if a result has a NaN or an infinity, and name the node that makes it");
    modelFlags_.declare(app);
    runFlags_.declare(app);
    CLI::Option* series =
        app.add_option("--series", series_, "Run once for each FILE.npz, in turn")->type_name("FILE...");
    for (const char* other : {"--bench", "--profile", "--trace", "--check", "--check-nan"}) series->excludes(other);
    addRepeatable(app, "--carry", carried_, "Feed an output to the next run of the series; both names may have a *")
        ->type_name("OUTPUT=INPUT")
        ->needs(series);
  }

  void run() override {
    if (savePath_) checkSavePath(*savePath_, FileKind::arrays);
    if (runFlags_.tracePath) checkSavePath(*runFlags_.tracePath, FileKind::text);
    Timing timing;
    SameDiff model;
    timing.loadMs = millisecondsOf([&] { model = modelFlags_.load(outputs_); });
    runFlags_.applyTo(model);
    if (!series_.empty()) return runSeries(model, timing);
    Feeds feeds(model, inputs_);

    std::optional<Executable> executable;
    TensorMap results;
    timing.compileMs = millisecondsOf([&] { results = executable.emplace(feeds.compile(model)).run(feeds.arrays); });
    if (savePath_) saveArrays(results, *savePath_);
    if (check_) report(executable->findDifference(feeds.arrays));
    if (checkNan_) report(executable->findNonFinite(feeds.arrays));
    if (runFlags_.benchSeconds) timing.medianMs = benchmark(*executable, feeds.arrays, *runFlags_.benchSeconds);

    if (!feeds.ignored.empty()) std::cerr << fmt::format("note: the arrays {} match no input\n", feeds.ignored);
    if (runFlags_.json) {
      printJson(timing);
    } else {
      printText(*executable, results, timing);
    }
    runFlags_.showProfile([&] { return executable->profile(feeds.arrays); });
  }

  void runSeries(const SameDiff& model, Timing timing) const {
    Series series(model, inputs_, carried_);
    TensorMap saved;
    double laterMs = 0;
    for (size_t call = 0; call < series_.size(); ++call) {
      const Series::Call done = series.run(series_[call]);
      (call == 0 ? timing.compileMs : laterMs) += done.milliseconds;
      for (const auto& [name, result] : done.results) {
        const std::string numbered = fmt::format("{}/{}", call, name);
        if (savePath_) saved[numbered] = result;
        if (!runFlags_.json) std::cout << fmt::format("{:?}: {}\n", numbered, result.toString());
      }
    }
    if (series_.size() > 1) timing.callMs = laterMs / static_cast<double>(series_.size() - 1);
    if (runFlags_.json) printJson(timing);
    if (!savePath_) return;
    saved.merge(series.states());
    saveArrays(saved, *savePath_);
  }

  ModelFlags modelFlags_;
  RunFlags runFlags_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::vector<std::string> series_;
  std::vector<std::string> carried_;
  std::optional<std::string> savePath_;
  bool check_ = false;
  bool checkNan_ = false;
};

}  // namespace
}  // namespace dodiff::tools

int main(int argc, char** argv) { return dodiff::tools::GraphRun().main(argc, argv); }
