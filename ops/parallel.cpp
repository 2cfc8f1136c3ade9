#include "ops/parallel.h"

#include <algorithm>
#include <exception>
#include <vector>

#include <omp.h>

#include "graph/graph.h"
#include "graph/limits.h"

namespace dodiff {
namespace {

constexpr int64_t kElementsPerThread = 1 << 15;

}  // namespace

void parallelFor(int64_t count, int64_t work, const std::function<void(int64_t, int64_t)>& action) {
  const auto parts = static_cast<int>(std::min({count, work / kElementsPerThread, int64_t{omp_get_max_threads()}}));
  if (parts <= 1) {
    if (count > 0) action(0, count);
    return;
  }
  const auto startOf = [&](int64_t part) { return (count / parts * part) + std::min(part, count % parts); };
  std::vector<std::exception_ptr> failures(parts);
  const CancelScope* scope = cancelScope();
#pragma omp parallel for num_threads(parts) schedule(static)
  for (int part = 0; part < parts; ++part) {
    const ScopedValue shared(cancelScope(), scope);
    try {
      action(startOf(part), startOf(part + 1));
    } catch (...) {
      failures[part] = std::current_exception();
    }
  }
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace dodiff
