#include "runtime/exec/profile.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "graph/support/fail.h"
#include "passes/fusion/outline.h"

namespace dodiff {
namespace {

/// Elements that a broadcast repeats count once.
double bytesOf(const Arrays& arrays) {
  double total = 0;
  for (const Array& array : arrays) {
    auto bytes = static_cast<double>(byteSize(array.dtype));
    for (size_t axis = 0; axis < array.layout.rank(); ++axis) {
      if (array.layout.strides[axis] != 0) bytes *= static_cast<double>(array.sizes()[axis]);
    }
    total += bytes;
  }
  return total;
}

bool isFused(const Node& node) { return node.is(kFusedLoop) || node.is(kFusedEpilogue) || node.is(kFusedScatter); }

void listOpsIn(const Node& fused, std::vector<std::string_view>& ops) {
  for (const Node& inner : fused.regions[0]->nodes()) {
    if (isFused(inner)) {
      listOpsIn(inner, ops);
    } else if (!inner.isLeaf() && std::ranges::count(ops, inner.op->name) == 0) {
      ops.emplace_back(inner.op->name);
    }
  }
}

/// A fused node is followed by the ops in it.
std::string titleOf(const Graph& graph, const Node& node) {
  if (!isFused(node)) return graph.describe(node);
  std::vector<std::string_view> ops;
  listOpsIn(node, ops);
  return fmt::format("{} ({})", graph.describe(node), fmt::join(ops, " "));
}

}  // namespace

KernelProfile recordOf(const Graph& graph, const Step& step, double seconds) {
  return {.name = step.node != nullptr ? titleOf(graph, *step.node) : "output",
          .implementation = step.kernel().implementation,
          .seconds = seconds,
          .flops = step.kernel().flops,
          .bytes = bytesOf(step.call->inputs) + bytesOf(step.call->outputs)};
}

Profile medianProfile(int repeats, const std::function<void(Profile*)>& run) {
  if (repeats < 1) fail("a profile needs at least one repeat, not {}", repeats);
  run(nullptr);
  std::vector<Profile> runs;
  while (std::ssize(runs) < repeats) run(&runs.emplace_back());

  Profile medians = runs.front();
  for (size_t kernel = 0; kernel < medians.size(); ++kernel) {
    std::vector<double> times;
    for (const Profile& records : runs) {
      if (kernel < records.size() && records[kernel].name == medians[kernel].name)
        times.push_back(records[kernel].seconds);
    }
    std::ranges::sort(times);
    medians[kernel].seconds = times[times.size() / 2];
  }
  return medians;
}

std::string toString(std::span<const KernelProfile> profile) {
  Profile sorted(profile.begin(), profile.end());
  std::ranges::stable_sort(sorted, std::greater{}, &KernelProfile::seconds);
  double total = 0;
  size_t width = 0;
  for (const KernelProfile& kernel : sorted) {
    total += kernel.seconds;
    width = std::max(width, kernel.implementation.size());
  }
  std::string table =
      fmt::format("{:>10} {:>6} {:>15}  {:{}}  {}\n", "ms", "share", "rate", "implementation", width, "kernel");
  for (const KernelProfile& kernel : sorted) {
    const bool computes = kernel.flops > 0;
    table += fmt::format("{:10.4f} {:5.1f}% {:7.1f} {:7}  {:{}}  {}\n", kernel.seconds * 1e3,
                         100 * kernel.seconds / total, (computes ? kernel.flops : kernel.bytes) / kernel.seconds / 1e9,
                         computes ? "GFLOP/s" : "GB/s", kernel.implementation, width, kernel.name);
  }
  return table + fmt::format("{:10.4f} in {} kernels\n", total * 1e3, sorted.size());
}

std::string toTrace(std::span<const KernelProfile> profile) {
  using nlohmann::json;
  constexpr double kMicroseconds = 1e6;
  json events = json::array();
  for (double start = 0; const KernelProfile& kernel : profile) {
    events.push_back(
        {{"name", kernel.name},
         {"cat", kernel.implementation},
         {"ph", "X"},
         {"pid", 1},
         {"tid", 1},
         {"ts", start * kMicroseconds},
         {"dur", kernel.seconds * kMicroseconds},
         {"args", {{"GFLOP/s", kernel.flops / kernel.seconds / 1e9}, {"GB/s", kernel.bytes / kernel.seconds / 1e9}}}});
    start += kernel.seconds;
  }
  return json{{"traceEvents", events}}.dump(1, ' ', false, json::error_handler_t::replace) + '\n';
}

}  // namespace dodiff
