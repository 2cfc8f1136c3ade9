// The memory of a server that meets ever new sequence lengths.

#include <fstream>

#include <unistd.h>

#include "tools/bench/bench.h"
#include "tools/bench/models.h"

namespace dodiff::bench {
namespace {

constexpr int64_t kLengths = 500;
/// It has no factor in common with kLengths, so the steps visit each length once, long and short ones mixed.
constexpr int64_t kStride = 191;

double residentMebibytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(getpagesize()) / (1 << 20);
}

const Benchmark kPlanCache("plan-cache", [] {
  const std::optional<SameDiff> model = pretrained("minilm");
  if (!model) return;
  const Executable encoder = model->compile(model->outputs());
  std::vector<double> memory;
  for (int64_t step = 0; step < kLengths; ++step) {
    const TensorMap feeds = sentences(1, kLengths - (step * kStride % kLengths));
    encoder.run(feeds);
    memory.push_back(residentMebibytes());
  }
  const double full = memory[2 * CompileOptions().planCacheSize];
  report("MiB after the first length", memory.front());
  report("MiB once the plan cache has turned over", full);
  reportAtMost("memory after 500 lengths over that", memory.back() / full, 1.05);
});

}  // namespace
}  // namespace dodiff::bench
