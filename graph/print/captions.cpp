#include "graph/print/captions.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/ranges.h>

#include "graph/print/labels.h"
#include "graph/print/parts.h"
#include "graph/support/lists.h"

namespace dodiff {
namespace {

/// A box of more ops counts them.
constexpr size_t kMostListedOps = 16;
constexpr std::string_view kSeparators = "./";

std::vector<std::string> wrapped(const std::vector<std::string>& items) {
  constexpr size_t kWidth = 36;
  std::vector<std::string> lines(1);
  for (const std::string& item : items) {
    if (!lines.back().empty()) {
      lines.back() += ',';
      if (lines.back().size() + item.size() < kWidth) {
        lines.back() += ' ';
      } else {
        lines.emplace_back();
      }
    }
    lines.back() += item;
  }
  return lines;
}

}  // namespace

Captions::Captions(const Folding& folding, const NodeNote& note)
    : folding_(folding), flow_(folding.flow()), note_(note), copies_(flow_.vertices.size()) {
  for (size_t vertex = 0; vertex < copies_.size(); ++vertex) copies_[folding.original(vertex)].push_back(vertex);
  std::vector<std::set<std::string>> stems(folding.repeats().size());
  for (size_t vertex = 0; vertex < copies_.size(); ++vertex) {
    if (copies_[vertex].empty() || !folding.repeatOf(vertex) || !flow_.vertices[vertex].weight) continue;
    const std::string module = moduleOf(vertex);
    if (const size_t star = module.find('*'); star != std::string::npos)
      stems[*folding.repeatOf(vertex)].insert(module.substr(0, star + 1));
  }
  stems_ = mapped(stems, [](const std::set<std::string>& found) { return found.size() == 1 ? *found.begin() : ""; });
}

Drawing::Box Captions::box(size_t box) const {
  using Kind = Drawing::Kind;
  if (box < flow_.inputCount) return {Kind::input, {visible(flow_.nameOf(flow_.vertices[box].node->outputs[0]))}};
  const std::vector<size_t>& members = folding_.members(box);
  Drawing::Box result{flow_.isGradient(box) ? Kind::gradient : Kind::forward, linesOf(box)};
  result.isFolded = members.size() > kMostListedOps;
  if (result.isFolded) return result;
  for (const size_t member : members) {
    const Node& node = *flow_.vertices[member].node;
    if (!node.regions.empty() && !node.origin.gradient) result.kind = Kind::group;
    if (note_ && (members.size() == 1 || !node.op->view))
      result.lines.push_back(visible(patternOf(member, [&](const Flowchart::Vertex& op) { return note_(*op.node); })));
  }
  return result;
}

std::string Captions::title(size_t repeat) const {
  const Repeat& copies = folding_.repeats()[repeat];
  std::string text = visible(stems_[repeat]);
  if (flow_.isGradient(copies.begin)) text = text.empty() ? "gradient" : "gradient of " + text;
  text += fmt::format("{}×{}", text.empty() ? "" : " ", copies.count);
  if (!isSerial(flow_, copies)) text += " side by side";
  const auto keepsConstants = [&](size_t vertex) {
    return flow_.vertices[vertex].constants == flow_.vertices[folding_.original(vertex)].constants;
  };
  const bool areEqual = std::ranges::all_of(std::views::iota(copies.begin, copies.end()), keepsConstants);
  return areEqual ? text : text + ", constants vary";
}

std::string Captions::patternOf(size_t original, const Text& text) const {
  return commonPattern(mapped(copies_[original], [&](size_t copy) { return text(flow_.vertices[copy]); }));
}

/// The name of the op's weight, without a last part such as ".weight" or "/kernel".
std::string Captions::moduleOf(size_t original) const {
  const std::string name = patternOf(original, [](const auto& op) { return op.weight ? op.weight->name : ""; });
  const size_t last = name.find_last_of(kSeparators);
  return last == std::string::npos || name.find('*', last) != std::string::npos ? name : name.substr(0, last);
}

std::string Captions::commonScope(size_t box) const {
  const auto sourceOf = [&](size_t member) {
    return patternOf(member, [&](const Flowchart::Vertex& op) { return flow_.graph->originOf(*op.node).source; });
  };
  std::string common = sourceOf(box);
  for (const size_t member : folding_.members(box))
    common.erase(std::ranges::mismatch(common, sourceOf(member)).in1, common.end());
  const size_t end = common.rfind('/');
  return end == std::string::npos ? "" : common.substr(0, end);
}

std::vector<std::string> Captions::linesOf(size_t box) const {
  const std::optional<size_t> primal = folding_.primalOf(box);
  const bool isMirror = primal && folding_.members(box).size() + folding_.members(*primal).size() > 2;
  std::vector<std::string> lines = opLines(isMirror ? *primal : box);
  if (isMirror) lines[0].insert(0, "gradient of ");
  lines.push_back(visible(nameLine(isMirror ? *primal : box)));
  return lines;
}

std::vector<std::string> Captions::opLines(size_t box) const {
  const std::vector<size_t>& members = folding_.members(box);
  if (members.size() == 1 && flow_.vertices[box].node->regions.empty())
    return {patternOf(box, [&](const Flowchart::Vertex& op) { return printOp(*flow_.graph, *op.node); })};
  std::vector<std::string> ops;
  for (const size_t member : members)
    std::ranges::move(opsOf(*flow_.graph, *flow_.vertices[member].node), std::back_inserter(ops));
  if (ops.size() <= kMostListedOps) return wrapped(ops);
  const auto hasRegions = [&](size_t member) { return !flow_.vertices[member].node->regions.empty(); };
  const std::string title = std::ranges::count_if(members, hasRegions) == 1 && members.size() <= kMostListedOps
                                ? visible(flow_.vertices[*std::ranges::find_if(members, hasRegions)].node->op->name)
                                : fmt::format("{} ... {}", ops.front(), ops.back());
  return {fmt::format("{} ({} ops)", title, ops.size()), printCounts(ops)};
}

/// Names the box's largest weight, or else what the user has called its result, or its scope.
std::string Captions::nameLine(size_t box) const {
  const auto sizeOf = [&](size_t member) {
    const std::optional<Flowchart::Weight>& weight = flow_.vertices[member].weight;
    return weight && !flow_.vertices[member].node->op->traits.controlFlow ? elementCount(weight->sizes) : -1;
  };
  const std::vector<size_t>& members = folding_.members(box);
  if (members.size() > kMostListedOps) return commonScope(box);
  const std::optional<size_t> repeat = folding_.repeatOf(box);
  if (const size_t heaviest = std::ranges::max(members, {}, sizeOf); sizeOf(heaviest) >= 0) {
    std::string module = moduleOf(heaviest);
    if (repeat && !stems_[*repeat].empty() && module.starts_with(stems_[*repeat]))
      module.erase(0, module.find_first_not_of(kSeparators, stems_[*repeat].size()));
    return fmt::format("{} {}", module, toString(flow_.vertices[heaviest].weight->sizes));
  }
  const Node& last = *flow_.vertices[box].node;
  if (last.origin.source.empty() && flow_.graph->names().isChosen(last.outputs[0]))
    return patternOf(box, [&](const Flowchart::Vertex& op) { return flow_.graph->name(op.node->outputs[0]); });
  return repeat ? "" : commonScope(box);
}

}  // namespace dodiff
