// DODIFF_GRAPHS="FIRST COUNT" picks the seeds. A graph that fails is shrunk, and then printed.

#include "tests/fuzz/random_graph.h"

#include <cstdlib>
#include <sstream>

#include <catch2/catch_test_macros.hpp>

#include <dodiff/limits.h>
#include <dodiff/shape.h>

#include "graph/support/fail.h"
#include "graph/tensor/convert.h"
#include "runtime/jit/backend.h"
#include "tests/fuzz/oracle.h"
#include "tests/fuzz/other_sizes.h"
#include "tests/support/files.h"
#include "tests/support/finite_differences.h"
#include "tests/support/threads.h"
#include "tests/support/transforms.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

std::vector<Tensor> run(SameDiff& model, const Function& function, const CompileOptions& options) {
  // A loop that starts from a rounding error may end op by op, and not here. The oracle tells whether noise does that.
  const CancelScope endlessLoops(std::chrono::seconds(30));
  model.setCompileOptions(options);
  std::vector<std::string> names;
  for (const SDVariable& output : function.outputs) names.push_back(output.name());
  TensorMap feeds = function.feeds();
  std::erase_if(feeds, [&](const auto& feed) { return !model.hasVariable(feed.first); });
  const TensorMap named = model.output(feeds, names);
  std::vector<Tensor> results;
  for (const std::string& name : names) results.push_back(named.at(name));
  return results;
}

/// An exported graph has random numbers, and so keys, of its own.
bool mixesKeys(const Graph& graph) { return usesOp(graph, "mix_keys"); }

struct Interpreted {
  jit::Backend saved = jit::setBackendLimit(jit::Backend::interpreter);
  ~Interpreted() { jit::setBackendLimit(saved); }
};

class Examination {
 public:
  Examination(const Recipe& recipe, Tally& tally)
      : recipe_(recipe), graph_(recipe), threads_(recipe.threads), tally_(tally) {}

  /// The name of the first check that fails, a colon, and how. Empty if none does.
  std::string fault() try {
    check("other sizes", [&] { checkOtherSizes(recipe_, tally_); });
    const Function& forward = graph_.function;
    if (forward.outputs.empty()) return "";
    checkRuns(forward);
    if (!isDifferentiable(forward)) return "";
    check("differentiating", [&] { gradient_ = gradientOf(forward, randomIncoming(forward)); });
    Function both = gradient_;
    for (SDVariable& output : both.outputs) output = identity(output);
    both.outputs.insert(both.outputs.end(), forward.outputs.begin(), forward.outputs.end());
    checkRuns(both);
    if (graph_.isSmooth && isSmoothInF64(forward, gradient_)) {
      check("finite differences", [&] { expectNone(finiteDifferenceMismatch(forward, gradient_)); });
      check("forward mode", [&] { expectNone(transposeMismatch(tangentOf(forward), gradient_)); });
    }
    checkTransforms(both);
    return "";
  } catch (const Error& error) {
    return error.what();
  }

  std::string listing() const {
    std::string text = graph_.sd.dump();
    for (const auto& [name, value] : graph_.function.feeds()) text += fmt::format("{} = {}\n", name, value.toString());
    return text;
  }

 private:
  static void expectNone(const std::string& problem) {
    if (!problem.empty()) fail("{}", problem);
  }

  void check(const std::string& name, const std::function<void()>& action) {
    ++tally_[name];
    withContext([&] { return name; }, action);
  }

  /// Tangents of the results and gradients, and then all of that for a batch.
  void checkTransforms(Function function) {
    if (isDifferentiable(function)) {
      check("pushing forward", [&] { function = withTangents(function); });
    }
    if (mixesKeys(function.graph()) || usesOp(function.graph(), "random_key")) return;
    std::optional<Batch> batch;
    check("batching", [&] { batch = batchOf(function, std::vector(function.inputs.size(), true)); });
    Oracle oracle(batch->function, Oracle::Subject::own);
    check("batched", [&] { expectNone(oracle.mismatch([&] { return batch->expected; })); });
    const CompileOptions options{.threads = threads_};
    check("batched and optimized",
          [&] { expectNone(oracle.mismatch([&] { return run(graph_.sd, batch->function, options); })); });
  }

  void checkRuns(const Function& function) {
    std::optional<Oracle> oracle;
    std::optional<Oracle> ofExport;
    check("op by op", [&] { oracle.emplace(function, Oracle::Subject::own); });
    const CompileOptions optimized{.threads = threads_, .kernels = threads_ % 2 == 0 ? Kernels::oneDnn : Kernels::own};
    check("optimized", [&] { expectNone(oracle->mismatch([&] { return run(graph_.sd, function, optimized); })); });
    if (threads_ > 1 && !oracle->wasLenient()) {
      check("on one thread", [&] {
        std::vector<Tensor> alone;
        onOneThread([&] { alone = run(graph_.sd, function, optimized); });
        if (!std::ranges::equal(alone, run(graph_.sd, function, optimized), identical)) fail("other bits");
      });
    }
    check("interpreted", [&] {
      const Interpreted interpreted;
      expectNone(oracle->mismatch([&] { return run(graph_.sd, function, optimized); }));
    });
    check("saved", [&] {
      SameDiff loaded = reloaded("graph.ddg").value();
      const std::vector<Tensor> results = run(loaded, function, {.optimize = false});
      if (!std::ranges::equal(results, run(graph_.sd, function, {.optimize = false}), identical)) fail("other bits");
    });
    std::optional<SameDiff> imported = withContext([] { return "exporting"; }, [&] { return reloaded("graph.onnx"); });
    if (imported && !mixesKeys(function.graph())) {
      ofExport.emplace(function, Oracle::Subject::exported);
      check("exported",
            [&] { expectNone(ofExport->mismatch([&] { return run(*imported, function, {.optimize = false}); })); });
    }
    if (oracle->wasLenient() || (ofExport && ofExport->wasLenient())) ++tally_["with an allowance for noise"];
  }

  /// Absent if ONNX has no form for one of the ops.
  std::optional<SameDiff> reloaded(const std::string& file) const {
    static const ScratchFolder folder;
    try {
      graph_.sd.save(folder / file);
    } catch (const Error& error) {
      if (std::string_view(error.what()).find("cannot be exported") != std::string_view::npos) return std::nullopt;
      throw;
    }
    return SameDiff::load(folder / file);
  }

  Recipe recipe_;
  RandomGraph graph_;
  int threads_;
  Tally& tally_;
  Function gradient_;
};

std::string checkOf(const std::string& fault) { return fault.substr(0, fault.find(':')); }

/// Leaves out steps for as long as the same check fails.
std::string shrunkReport(Recipe recipe, const std::string& fault) {
  Tally ignored;
  for (size_t i = recipe.steps.size(); i-- > 0;) {
    Recipe smaller = recipe;
    smaller.steps.erase(smaller.steps.begin() + i);
    if (checkOf(Examination(smaller, ignored).fault()) != checkOf(fault)) continue;
    recipe = smaller;
    i = recipe.steps.size();
  }
  Examination smallest(recipe, ignored);
  std::string report = smallest.fault() + '\n';
  for (const Recipe::Step& step : recipe.steps) report += step.row->describe() + '\n';
  return report + smallest.listing();
}

}  // namespace

TEST_CASE("random graphs give the same in every way that they can be run", "[random-graphs]") {
  uint64_t first = 0;
  int count = 400;
  const char* chosen = std::getenv("DODIFF_GRAPHS");
  if (chosen != nullptr) std::istringstream(chosen) >> first >> count;
  Tally tally;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    INFO("DODIFF_GRAPHS=\"" << seed << " 1\"");
    std::string fault;
    CHECK_NOTHROW(fault = Examination(Recipe(seed), tally).fault());
    if (!fault.empty()) FAIL_CHECK(shrunkReport(Recipe(seed), fault));
  }
  if (chosen != nullptr) WARN(fmt::format("checks: {}", tally));
  // Most of each check's work must not have been skipped or excused.
  CHECK(tally["exported"] >= count / 2);
  CHECK(tally["runs on other sizes"] >= count);
  CHECK(tally["runs with a size of 0"] >= count / 10);
  CHECK(tally["runs with a size of 1"] >= count / 10);
  CHECK(tally["finite differences"] >= count / 20);
  CHECK(tally["batched"] >= count / 2);
  CHECK(tally["with an allowance for noise"] <= 2 + (count / 3));
}
