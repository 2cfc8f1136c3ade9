#include "runtime/dump.h"

#include <set>

#include <fmt/ranges.h>

#include "graph/copy.h"
#include "graph/fail.h"
#include "graph/print.h"
#include "graph/walk.h"
#include "runtime/plan/print_plan.h"
#include "runtime/program.h"

namespace dodiff {
namespace {

void checkDims(const Graph& graph, const DumpOptions& options) {
  std::set<std::string> names;
  for (const ValueId input : graph.inputs()) {
    for (const Dim& dim : graph.type(input).shape.value_or(Shape{})) {
      if (const std::optional<std::string> name = dim.name()) names.insert(*name);
    }
  }
  for (const auto& [name, size] : options.dims) {
    if (!names.contains(name)) fail("no input has a size named {:?}; the names are {::?}", name, names);
    if (size < 0) fail("the size {:?} cannot be {}", name, size);
  }
}

Type withSizes(Type type, const DumpOptions& options) {
  if (!type.shape) return type;
  for (Dim& dim : *type.shape) {
    const auto given = options.dims.find(dim.name().value_or(""));
    if (!dim.isNumber()) dim = given == options.dims.end() ? 1 : given->second;
  }
  return type;
}

std::string print(const Graph& graph, DumpFormat format, const NodeNote& note = {}) {
  return format == DumpFormat::dot ? printDot(graph, note) : printText(graph, note);
}

/// Both formats take a line that begins with # as a comment.
std::string comment(const std::string& text) { return "# " + text + '\n'; }

}  // namespace

std::string dumpGraph(const Graph& graph, const DumpOptions& dump, const CompileOptions& compile) {
  checkDims(graph, dump);
  const bool takesAll = dump.outputs.items().empty();
  if (dump.stage == DumpStage::graph && takesAll) return print(graph, dump.format);
  Graph part = extractWithFeeds(graph, takesAll ? defaultOutputs(graph) : graph.resolve(dump.outputs));
  if (dump.stage == DumpStage::graph) return print(part, dump.format);

  std::vector<Type> types;
  for (const ValueId input : part.inputs()) types.push_back(withSizes(part.type(input), dump));
  std::string text;
  Program(std::move(part), compile).inspect(types, [&](const Graph& stage, const Plan* plan) {
    if (plan == nullptr) {
      text += comment("not planned ahead of the run") + print(stage, dump.format);
    } else if (dump.stage == DumpStage::plan) {
      text += comment(planTotals(*plan)) + print(stage, dump.format, planNotes(*plan));
    } else {
      text += print(stage, dump.format);
    }
  });
  return text;
}

}  // namespace dodiff
