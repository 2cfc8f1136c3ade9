#include "runtime/jit/kernel.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include <oneapi/dnnl/dnnl.h>

#include "graph/support/fail.h"

namespace dodiff::jit {
namespace {

#ifdef __x86_64__
constexpr bool kIsX86 = true;
#else
constexpr bool kIsX86 = false;
#endif

constexpr size_t kMaxCachedKernels = 1024;

std::atomic<Backend> backendLimit = Backend::avx512;

std::shared_ptr<const Kernel> makeKernel(const Program& program, Backend backend) {
  if (backend > bestBackend()) fail("this CPU, or ONEDNN_MAX_CPU_ISA, rules out loops with {}", toString(backend));
  if constexpr (kIsX86) {
    if (backend != Backend::tiles) return x86Kernel(program, backend);
  }
  return tileKernel(program);
}

}  // namespace

std::string_view toString(Backend backend) {
  if (backend == Backend::tiles) return "tiles";
  return backend == Backend::avx2 ? "generated avx2" : "generated avx512";
}

Backend bestBackend() {
  // Each of oneDNN's instruction sets has the bits of those that it includes.
  const auto has = [](dnnl_cpu_isa_t isa) { return kIsX86 && (dnnl_get_effective_cpu_isa() & isa) == isa; };
  if (!has(dnnl_cpu_isa_avx2)) return Backend::tiles;
  return std::min(has(dnnl_cpu_isa_avx512_core) ? Backend::avx512 : Backend::avx2, backendLimit.load());
}

Backend setBackendLimit(Backend limit) { return backendLimit.exchange(limit); }

std::shared_ptr<const Kernel> kernelFor(const Program& program, Backend backend) {
  static std::mutex mutex;
  static std::map<std::pair<Backend, Program>, std::shared_ptr<const Kernel>> cache;

  const std::scoped_lock lock(mutex);
  // Loops keep their own kernels alive, and new ones are quick to make.
  if (cache.size() == kMaxCachedKernels) cache.clear();
  std::shared_ptr<const Kernel>& kernel = cache[{backend, program}];
  if (!kernel) kernel = makeKernel(program, backend);
  return kernel;
}

}  // namespace dodiff::jit
