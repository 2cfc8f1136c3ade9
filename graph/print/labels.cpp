#include "graph/print/labels.h"

#include <algorithm>

#include <absl/strings/ascii.h>
#include <fmt/ranges.h>

#include "graph/print/parts.h"

namespace dodiff {
namespace {

/// A pattern does not split a number, or a character of several bytes.
bool isIndivisible(char c) { return absl::ascii_isdigit(c) || !absl::ascii_isascii(c); }

}  // namespace

bool isDrawn(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.outputs, [&](ValueId output) {
    return !graph.value(output).constant && graph.value(output).elements.empty();
  });
}

bool isGroup(const Node& node) { return node.regions.size() == 1 && !node.op->traits.controlFlow; }

std::vector<std::string> opsOf(const Graph& graph, const Node& node) {
  std::vector<std::string> ops;
  if (!isGroup(node) && !node.isLeaf() && isDrawn(graph, node)) ops.push_back(visible(node.op->name));
  for (const Region& region : node.regions) {
    for (const Node& inner : region->nodes()) std::ranges::move(opsOf(*region, inner), std::back_inserter(ops));
  }
  return ops;
}

std::string printOp(const Graph& graph, const Node& node) {
  std::string text = visible(node.op->name);
  for (const ValueId input : node.inputs) {
    const std::optional<Tensor>& constant = graph.value(input).constant;
    if (constant && constant->rank() == 0) text += fmt::format(" {:.4g}", constant->item<double>());
  }
  return text;
}

std::string printCounts(std::span<const std::string> ops) {
  constexpr size_t kShown = 4;
  std::map<std::string, int64_t> counts;
  for (const std::string& op : ops) ++counts[op];
  std::vector<std::pair<std::string, int64_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater{}, [](const auto& entry) { return entry.second; });
  std::vector<std::string> items;
  for (const auto& [op, count] : sorted) items.push_back(count > 1 ? fmt::format("{} {}", count, op) : op);
  if (items.size() > kShown) {
    items.resize(kShown);
    items.emplace_back("...");
  }
  return fmt::to_string(fmt::join(items, ", "));
}

std::string scopeOf(const std::string& name, int64_t depth) {
  size_t end = 0;
  for (int64_t level = 0; level < depth && end != std::string::npos; ++level) end = name.find('/', end + 1);
  return end == std::string::npos ? "" : name.substr(0, end);
}

std::string commonPattern(std::span<const std::string> texts) {
  const std::string& first = texts.front();
  if (std::ranges::count(texts, first) == std::ssize(texts)) return first;
  size_t head = first.size();
  for (const std::string& text : texts)
    head = std::min<size_t>(head, std::ranges::mismatch(first, text).in1 - first.begin());
  while (head > 0 && isIndivisible(first[head - 1])) --head;
  size_t tail = first.size();
  for (const std::string& text : texts) {
    const auto differing = std::ranges::mismatch(first.rbegin(), first.rend(), text.rbegin(), text.rend()).in1;
    tail = std::min({tail, text.size() - head, static_cast<size_t>(differing - first.rbegin())});
  }
  // Words may end alike by chance, as "key" and "query" do.
  const auto isInWord = [](char c) { return isIndivisible(c) || absl::ascii_isalpha(c); };
  while (tail > 0 && isInWord(first[first.size() - tail])) --tail;
  return first.substr(0, head) + '*' + first.substr(first.size() - tail);
}

}  // namespace dodiff
