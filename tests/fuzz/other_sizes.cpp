#include "tests/fuzz/other_sizes.h"

#include <dodiff/dodiff.h>

#include "graph/copy.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "passes/specialize/bind_context.h"
#include "passes/specialize/extract_and_fold.h"
#include "runtime/exec/graph_executor.h"
#include "tests/fuzz/dice.h"
#include "tests/fuzz/oracle.h"
#include "tests/support/scoped_limits.h"

namespace dodiff::test {
namespace {

constexpr int kOtherSizes = 4;
constexpr int64_t kMostElements = 200'000;

/// Repeats the elements, which keeps them within their domain. Floats follow no period, which would make matrices
/// singular.
Tensor refilled(const Tensor& old, const Sizes& sizes) {
  Tensor tensor = Tensor::zeros(old.dataType(), sizes);
  const std::span<const std::byte> from = old.bytes();
  const std::span<std::byte> to = tensor.mutableBytes();
  const size_t width = byteSize(old.dataType());
  Dice dice(to.size());
  for (size_t i = 0; !from.empty() && i < to.size(); i += width) {
    const size_t source =
        i >= from.size() && isFloat(old.dataType()) ? dice.below(old.size()) * width : i % from.size();
    std::ranges::copy(from.subspan(source, width), &to[i]);
  }
  return tensor;
}

/// Changes about half of the named sizes.
Function resized(Function function, Dice& dice) {
  static constexpr std::array<int64_t, 10> kSizes = {0, 0, 1, 1, 2, 3, 5, 8, 19, 40};
  std::map<std::string, int64_t> named;
  for (size_t i = 0; i < function.inputs.size(); ++i) {
    Sizes sizes = function.arguments[i].shape();
    for (size_t axis = 0; const Dim& dim : function.inputs[i].getShape()) {
      int64_t& size = sizes[axis++];
      if (dim.name()) size = named.try_emplace(*dim.name(), dice.percent(50) ? size : dice.among(kSizes)).first->second;
    }
    function.arguments[i] = refilled(function.arguments[i], sizes);
  }
  return function;
}

class Runner {
 public:
  Runner(const Function& function, int threads)
      : options_{.threads = threads, .kernels = threads == 4 ? Kernels::oneDnn : Kernels::automatic},
        graph_(extractAndFold(function.graph(), function.graph().idsOf(function.outputs))) {
    bindMode(graph_, Mode::inference);
    shared_.emplace(graph_, options_);
  }

  std::vector<Tensor> run(const Function& function) const { return resultsOf(*shared_, function); }
  std::vector<Tensor> runFirst(const Function& function) const { return resultsOf({graph_, options_}, function); }

  /// Compiled for these sizes alone.
  std::vector<Tensor> runFixed(const Function& function) const {
    Graph fixed;
    GraphCopier copier(graph_, fixed);
    const TensorMap feeds = function.feeds();
    for (const ValueId input : graph_.inputs()) copier.bindPlaceholder(input, Type::of(feeds.at(graph_.name(input))));
    fixed.setOutputs(copier.copyUpTo(graph_.outputs()));
    return resultsOf({fixed, options_}, function);
  }

 private:
  std::vector<Tensor> resultsOf(const GraphExecutor& executor, const Function& function) const {
    const TensorMap feeds = function.feeds();
    std::vector<Tensor> results(function.outputs.size());
    executor.run(mapped(graph_.inputs(), [&](ValueId input) { return feeds.at(graph_.name(input)); }), results);
    return results;
  }

  CompileOptions options_;
  Graph graph_;
  std::optional<GraphExecutor> shared_;
};

/// The message, if there is one.
std::optional<std::string> errorOf(const std::function<void()>& action) try {
  const CancelScope endlessLoops(std::chrono::seconds(2));
  action();
  return std::nullopt;
} catch (const Error& error) {
  return error.what();
}

void checkRun(const Runner& runner, const Function& function, Tally& tally) {
  std::optional<Oracle> oracle;
  if (const std::optional<std::string> error = errorOf([&] { oracle.emplace(function, Oracle::Subject::own); })) {
    // A plan may leave out a node whose values nothing needs, and so its limits and its checks of those.
    if (error->find("limit") != std::string::npos || error->find("deadline") != std::string::npos) return;
    ++tally["sizes that do not fit"];
    if (errorOf([&] { runner.runFixed(function); }) && !errorOf([&] { runner.run(function); }))
      fail("no error, but {}", *error);
    return;
  }
  const ScopedLimits usual({});
  std::optional<std::vector<Tensor>> results;
  const std::string mismatch = oracle->mismatch([&] { return results.emplace(runner.run(function)); });
  if (!mismatch.empty()) fail("{}", mismatch);
  if (results && !std::ranges::equal(*results, runner.runFirst(function), identical))
    fail("other bits after other sizes");
  ++tally["runs on other sizes"];
  for (const int64_t size : {0, 1}) {
    const auto hasIt = [&](size_t i) {
      for (size_t axis = 0; const Dim& dim : function.inputs[i].getShape()) {
        if (function.arguments[i].shape()[axis++] == size && dim.name()) return true;
      }
      return false;
    };
    tally[fmt::format("runs with a size of {}", size)] +=
        int{std::ranges::any_of(std::views::iota(size_t{0}, function.inputs.size()), hasIt)};
  }
}

}  // namespace

void checkOtherSizes(Recipe recipe, Tally& tally) {
  recipe.hasNamedSizes = true;
  const RandomGraph random(recipe);
  Function function = random.function;
  if (function.outputs.empty()) return;
  Dice dice(recipe.steps[0].seed);
  if (isDifferentiable(function) && dice.percent(60)) {
    Variables floats = function.outputs;
    std::erase_if(floats, [](const SDVariable& x) { return !isFloat(x.dataType()); });
    SDVariable loss;
    for (const SDVariable& x : floats)
      loss = loss ? loss + sum(castTo(sin(x), DType::f64)) : sum(castTo(sin(x), DType::f64));
    for (const SDVariable& input : function.inputs) {
      if (isFloat(input.dataType())) errorOf([&] { function.outputs.push_back(identity(grad(loss, input))); });
    }
  }

  const Runner runner(function, recipe.threads);
  const size_t ownTurn = dice.below(kOtherSizes + 1);
  for (size_t turn = 0; turn <= kOtherSizes; ++turn) {
    const ScopedLimits small({.elements = kMostElements});
    Function sized = function;
    if (turn != ownTurn && errorOf([&] { sized = resized(function, dice); })) continue;
    const auto types = mapped(sized.arguments, Type::of);
    withContext([&] { return fmt::format("run {} on {}", turn, types); }, [&] { checkRun(runner, sized, tally); });
  }
}

}  // namespace dodiff::test
