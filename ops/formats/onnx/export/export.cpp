#include "ops/formats/onnx/export/export.h"

#include <algorithm>
#include <array>

#include <fmt/ranges.h>
#include <onnx/onnx_pb.h>

#include "graph/io/files.h"
#include "ops/formats/onnx/export/exporter.h"
#include "ops/formats/onnx/export/model_file.h"
#include "ops/formats/onnx/export/schemas.h"
#include "ops/formats/onnx/import.h"

namespace dodiff {
namespace {

using namespace onnx_export;

/// The file's own IR version, or else the one that came with the opset.
Versions versionsFor(int64_t opset, const Annotations& source) {
  // The first opset of each IR version from 4 on.
  constexpr std::array kFirstOpsets = {9, 10, 11, 12, 15, 19, 21, 23, 24, 25};
  constexpr int64_t kOldestIr = kFirstIrWithDefaults - 1;
  if (opset == source.opset) return {opset, std::clamp<int64_t>(source.irVersion, kOldestIr, onnx::IR_VERSION)};
  const int64_t paired = kOldestIr + (std::ranges::upper_bound(kFirstOpsets, opset) - kFirstOpsets.begin());
  const bool isOldFile = source.opset > 0 && source.irVersion < kFirstIrWithDefaults;
  return {opset, isOldFile ? paired : std::max(paired, kFirstIrWithDefaults)};
}

/// An export in the first opset that expresses all nodes, and what was amiss in the opset that was tried first.
struct Outcome {
  OnnxModel model;
  std::vector<std::string> misfits;
};

Outcome inLowestOpset(const Model& model, const Graph& graph, int64_t first) {
  std::vector<std::string> firstMisfits;
  for (int64_t opset = first; opset <= kNewestOnnxOpset; ++opset) {
    OnnxModel exported = Exporter(model, graph, versionsFor(opset, model.annotations)).run();
    const std::vector<std::string> misfits = misfitsOf(exported);
    if (misfits.empty()) return {std::move(exported), std::move(firstMisfits)};
    if (opset == first) firstMisfits = misfits;
  }
  fail("no opset from {} on can express these nodes:\n  {}", first, fmt::join(firstMisfits, "\n  "));
}

/// For `Graph::setLeaves`: a variable for each constant that a caller of the file may feed.
std::map<ValueId, Value> feedableConstants(const Model& model) {
  std::map<ValueId, Value> leaves;
  if (model.annotations.irVersion < kFirstIrWithDefaults) return leaves;
  for (const ValueId input : model.annotations.inputs) {
    const Value& leaf = model.graph->value(input);
    if (model.graph->producer(input).is(kConstant))
      leaves[input] = {.type = leaf.type, .variable = makeStoredVariable(leaf.constant.value())};
  }
  return leaves;
}

/// Nothing may be computed in advance from a constant that is an input. If the graph cannot do without their values,
/// as for the ranks that follow from them, they are inputs no longer.
Outcome withFeedableConstants(const Model& model, int64_t first) {
  const std::map<ValueId, Value> leaves = feedableConstants(model);
  if (leaves.empty()) return inLowestOpset(model, *model.graph, first);
  try {
    Graph open = *model.graph;
    open.setLeaves(leaves);
    return inLowestOpset(model, open, first);
  } catch (const Cancelled&) {
    throw;
  } catch (const Error&) {
    return inLowestOpset(model, *model.graph, first);
  }
}

OnnxModel inOpset(const Model& model, std::optional<int64_t> chosen) {
  if (chosen && (*chosen < kOldestOpset || *chosen > kNewestOnnxOpset))
    fail("cannot write opset {}; choose one from {} to {}", *chosen, kOldestOpset, kNewestOnnxOpset);
  const int64_t source = model.annotations.opset;
  const int64_t usual = source == 0 ? kOpset : std::clamp(source, kOldestOpset, kNewestOnnxOpset);
  Outcome outcome = withFeedableConstants(model, chosen.value_or(usual));
  if (chosen && !outcome.misfits.empty()) {
    fail("opset {} cannot express these nodes; the lowest that can is {}:\n  {}", *chosen, outcome.model.versions.opset,
         fmt::join(outcome.misfits, "\n  "));
  }
  return std::move(outcome.model);
}

}  // namespace

void exportOnnx(const Model& model, const std::filesystem::path& path, const SaveOptions& options) {
  withPath(path, [&] { writeModel(inOpset(model, options.opset), model.annotations, path); });
}

}  // namespace dodiff
