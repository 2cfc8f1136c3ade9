#include <dodiff/control_flow.h>
#include <dodiff/vmap.h>

#include "graph/transaction.h"
#include "ops/control_flow/body.h"
#include "ops/math/random.h"
#include "ops/support/family.h"
#include "ops/support/positions.h"
#include "ops/support/require.h"
#include "ops/support/transform_rules.h"
#include "passes/autodiff/batching.h"

namespace dodiff {
namespace {

int64_t axisOf(const SDVariable& x, int64_t axis) {
  if (!x.hasRank() && axis == 0) return 0;
  return withContext([&] { return fmt::format("cannot map {:?}, which is {}", x.name(), typeOf(x)); },
                     [&] { return static_cast<int64_t>(normalizeAxis(axis, x.getShape().size())); });
}

/// The arguments with their mapped axes first, which all have the size of the first one's.
Variables alignedBatches(const Variables& xs, std::vector<int64_t> axes) {
  if (axes.empty()) axes.resize(xs.size());
  if (axes.size() != xs.size()) fail("there are {} arguments, but {} axes to map", xs.size(), axes.size());
  Variables batches;
  for (const SDVariable& x : xs) {
    const SDVariable batch = moveAxis(x, axisOf(x, axes[batches.size()]), 0);
    const bool isAligned =
        batches.empty() || (batch.hasRank() && batches[0].hasRank() && batch.getShape()[0] == batches[0].getShape()[0]);
    const std::string rule = fmt::format("the mapped axes of {:?} and {:?} must have one size", xs[0].name(), x.name());
    batches.push_back(isAligned ? batch : requireSize(batch, 0, sizesOf(batches[0], 0, 1), rule));
  }
  return batches;
}

/// A key for each example. The label is one that neither a draw nor a loop's step has.
SDVariable keysForExamples(const SDVariable& key, const SDVariable& size) {
  const SDVariable parent = mixKeys(key, toVariable(-3, key, DType::i64));
  const ScanBody fork = [&](const Variables& /*states*/, const Variables& example) {
    return ScanResult{.outputs = {mixKeys(parent, example[0])}};
  };
  return scan({}, {iota(reshape(size, {}))}, fork).outputs[0];
}

Variables applyMap(const MappedFunction& function, const Variables& xs, const VmapOptions& options) {
  const Variables batches = alignedBatches(xs, options.inAxes);
  const SDVariable size = sizesOf(batches[0], 0, 1);
  MappedValues arguments = mapped(batches, [](const SDVariable& batch) { return MappedValue{batch, true}; });
  const Types examples = mapped(arguments, [](const MappedValue& argument) { return exampleFacts(argument).type; });
  const Closure closure = trace(Graph::of(size), examples, function);
  for (const SDVariable& capture : closure.captures) arguments.push_back({capture});
  for (const size_t i : closure.keys) arguments[xs.size() + i] = {keysForExamples(closure.captures[i], size), true};

  const auto first = static_cast<ValueId>(Graph::of(size).valueCount());
  const Variables results = mapOverBatch(closure.region, arguments, size);
  releaseNames(Graph::of(size), first);
  return mapped(results, [&](const SDVariable& result) {
    return identity(options.outAxis == 0 ? result : moveAxis(result, 0, axisOf(result, options.outAxis)));
  });
}

}  // namespace

Variables vmap(const MappedFunction& function, const Variables& xs, const VmapOptions& options) {
  if (xs.empty()) fail("vmap needs an argument to map");
  Transaction transaction(Graph::of(xs[0]));
  return transaction.commit(withContext([] { return "vmap"; }, [&] { return applyMap(function, xs, options); }));
}

SDVariable vmap(const std::function<SDVariable(const SDVariable&)>& function, const SDVariable& x,
                const VmapOptions& options) {
  return vmap([&](const Variables& example) { return Variables{function(example[0])}; }, Variables{x}, options)[0];
}

}  // namespace dodiff
