// Post-training quantization: chooses the nodes, calibrates on the data, and measures the change.

#include <algorithm>
#include <cmath>

#include <dodiff/logic.h>
#include <dodiff/reduce.h>

#include "graph/model/patterns.h"
#include "graph/support/fail.h"
#include "graph/support/lists.h"
#include "graph/tensor/convert.h"
#include "graph/walk.h"
#include "ops/nn/block_mmul.h"
#include "passes/lora/layers.h"
#include "passes/quantize/quantized_model.h"
#include "passes/specialize/extract_and_fold.h"
#include "runtime/api/samediff_impl.h"
#include "runtime/training/data/batches.h"

namespace dodiff {
namespace {

/// Of the nodes that the outputs need. Adapters stay as they are, to be trained or merged.
std::vector<Candidate> chosenCandidates(const Graph& graph, const QuantizerSettings& settings,
                                        const std::vector<std::string>& exclude) {
  std::vector<Candidate> candidates = candidatesIn(graph);
  const std::vector<bool> reached = reachedNodes(graph, defaultOutputs(graph));
  std::erase_if(candidates, [&](const Candidate& c) {
    return !reached[graph.value(c.node->outputs[0]).producer] || isAdapterName(graph.name(c.weight));
  });
  if (candidates.empty())
    fail("the model has no convolution, embedding or product x @ w whose weights are stored in f32, f16 or bf16");
  const auto isNamedBy = [&](const std::string& pattern, const Candidate& c) {
    return matchesPattern(pattern, graph, c.weight) || matchesPattern(pattern, graph, c.node->outputs[0]) ||
           matchesPattern(pattern, graph.originOf(*c.node).source);
  };
  std::vector<Candidate> chosen = candidates;
  for (const std::string& pattern : exclude) {
    const auto isExcluded = std::bind_front(isNamedBy, pattern);
    if (std::ranges::none_of(candidates, isExcluded)) {
      fail("no weight or node that would be quantized matches {:?}{}", pattern,
           graph.names().find(pattern) ? "" : graph.names().suggestionFor(pattern));
    }
    std::erase_if(chosen, isExcluded);
  }
  if (chosen.empty()) fail("all weights are excluded");
  std::erase_if(chosen, [&](const Candidate& c) { return !shrinks(graph, c, settings); });
  if (chosen.empty()) fail("no weight would become smaller: the rows are too short for their scales and blocks");
  return chosen;
}

size_t storedBytes(const Graph& graph) {
  size_t bytes = 0;
  for (const ValueId leaf : joined(leaves(graph, kVariable), leaves(graph, kConstant)))
    bytes += elementCount(graph.type(leaf).sizes()) * byteSize(graph.type(leaf).dtype);
  return bytes;
}

/// Whether the free size of an input's axis 0 is also that of a later axis, as with a graph's nodes and its edges.
bool repeatsFirstSize(const Graph& graph) {
  Shape first;
  Shape later;
  for (const ValueId input : graph.inputs()) {
    for (size_t axis = 0; const Dim& size : graph.type(input).shape.value_or(Shape{})) {
      if (size.name()) (axis == 0 ? first : later).push_back(size);
      ++axis;
    }
  }
  return std::ranges::find_first_of(first, later) != first.end();
}

/// The calls that some data makes of a graph.
class Calls {
 public:
  Calls(const Model& model, const DataSet& data)
      : feeds_(extractAndFold(*model.graph, defaultOutputs(*model.graph))),
        hasBatchAxis_(!repeatsFirstSize(*model.graph)),
        data_(data),
        seed_(model.seed) {}

  /// The action gets finite arrays, in the placeholders' types.
  void forEach(const std::function<void(const TensorMap&)>& action) const {
    const auto call = [&](const TensorMap& arrays, const std::function<std::string()>& findFault) {
      const TensorMap converted = convertedFor(feeds_, arrays);
      if (const std::string fault = findFault(); !fault.empty()) fail("the data is not finite: {}", fault);
      action(converted);
    };
    if (const auto* arrays = std::get_if<TensorMap>(&data_.content()); arrays != nullptr && !holdsExamples(*arrays))
      return call(*arrays, [&] { return findNonFinite(feeds_, *arrays); });
    // Dynamic ranges span a call, so a result is measured by itself.
    const int64_t batchSize = std::max<int64_t>(fixedBatchSize(feeds_).value_or(1), 1);
    Batches batches(data_, feeds_, {.batchSize = batchSize, .skipShortBatch = true, .seed = seed_});
    int64_t count = 0;
    for (TrainingProgress position; const std::optional<Batch> batch = batches.next(position); ++count)
      call(batch->arrays, [&] { return batches.findNonFinite(feeds_, *batch, count); });
    if (count == 0) fail("the data has no batch");
  }

 private:
  /// Otherwise they are the inputs of one call: they differ in length, or their length is that of other axes too.
  bool holdsExamples(const TensorMap& arrays) const {
    if (hasSequences(arrays)) return true;
    if (!hasBatchAxis_) return false;
    std::set<int64_t> lengths;
    for (const std::string& name : feeds_.names()) {
      if (const Tensor& array = arrayNamed(arrays, name); array.rank() > 0) lengths.insert(array.shape()[0]);
    }
    return lengths.size() == 1;
  }

  BatchFeeds feeds_;
  bool hasBatchAxis_;
  const DataSet& data_;
  uint64_t seed_;
};

/// It adds nodes to the graph of `probe`.
std::map<ValueId, Range> calibrate(const SameDiff& probe, Graph& graph, const ValueIds& values, const Calls& calls) {
  Variables extremes;
  for (const SDVariable& value : graph.handles(values)) extremes.insert(extremes.end(), {min(value), max(value)});
  const Executable executable = probe.compile(extremes);
  std::map<ValueId, Range> ranges;
  calls.forEach([&](const TensorMap& feeds) {
    const TensorMap found = executable.run(feeds);
    for (size_t i = 0; i < values.size(); ++i) {
      const auto least = found.at(extremes[2 * i].name()).item<float>();
      const auto greatest = found.at(extremes[(2 * i) + 1].name()).item<float>();
      Range& range = ranges[values[i]];
      // An empty array has infinities the other way round.
      if (least > greatest) continue;
      if (!std::isfinite(least) || !std::isfinite(greatest))
        fail("{:?} is not finite on the data, so it has no range; exclude its reader", graph.name(values[i]));
      range = {std::min(range.least, least), std::max(range.greatest, greatest)};
    }
  });
  return ranges;
}

std::map<std::string, double> changesBetween(const SameDiff& before, const SameDiff& after, const Calls& calls) {
  const Executable exact = before.compile(before.outputs());
  const Executable rounded = after.compile(after.outputs());
  std::map<std::string, double> changes;
  std::map<std::string, double> norms;
  calls.forEach([&](const TensorMap& feeds) {
    const TensorMap wanted = exact.run(feeds);
    const TensorMap given = rounded.run(feeds);
    for (size_t i = 0; const std::string& name : exact.outputNames()) {
      const Tensor& other = given.at(rounded.outputNames()[i++]);
      if (!isFloat(other.dataType())) continue;
      const std::vector<double> x = toVector<double>(wanted.at(name));
      const std::vector<double> y = toVector<double>(other);
      double& change = changes[name];
      double& norm = norms[name];
      if (x.size() != y.size()) change = INFINITY;
      for (size_t j = 0; j < std::min(x.size(), y.size()); ++j) {
        if (x[j] != y[j]) change += (x[j] - y[j]) * (x[j] - y[j]);
        if (std::isfinite(x[j])) norm += x[j] * x[j];
      }
    }
  });
  for (auto& [name, change] : changes) change = change == 0 ? 0 : std::sqrt(change / norms[name]);
  return changes;
}

}  // namespace

QuantizeReport SameDiff::quantize(const QuantizeOptions& options) {
  if (!isUsualBlockSize(options.blockSize))
    fail("the size of a block is {}, but must be a power of two from 16 to 256", options.blockSize);
  const QuantizerSettings settings{options.scheme, options.blockSize, options.roundInputs};
  if (!settings.hasBlocks() && (options.roundInputs || options.blockSize != QuantizeOptions().blockSize))
    fail("only int8 and int4 weights have blocks, so this scheme takes no block size and no rounding of inputs");
  const bool isStatic = options.scheme == Quantization::staticInt8;
  if (isStatic && !options.data) fail("static quantization needs data, to calibrate the ranges of activations");

  const Graph& graph = impl_->graph();
  const std::vector<Candidate> candidates = chosenCandidates(graph, settings, options.exclude);
  std::optional<Calls> calls;
  if (options.data) calls.emplace(impl_->model, *options.data);
  std::map<ValueId, Range> ranges;
  if (isStatic) {
    const SameDiff probe = dup();
    ranges = calibrate(probe, probe.impl_->graph(), activationsOf(graph, candidates), *calls);
  }
  SameDiff quantized;
  quantized.impl_->options = impl_->options;
  quantized.impl_->model = quantizedModel(impl_->model, candidates, settings, ranges);

  QuantizeReport report{.bytesBefore = storedBytes(graph), .bytesAfter = storedBytes(quantized.impl_->graph())};
  std::set<ValueId> listed;
  for (const Candidate& candidate : candidates) {
    if (listed.insert(candidate.weight).second) report.weights.push_back(graph.name(candidate.weight));
  }
  if (calls) report.changes = changesBetween(*this, quantized, *calls);
  impl_->edit("quantize", [&] { return quantized.impl_->model; });
  return report;
}

}  // namespace dodiff
