#include "runtime/jit/backend.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>

#include "graph/support/fail.h"
#include "runtime/schedule/chunks.h"

namespace dodiff::jit {
namespace {

#ifdef __x86_64__
constexpr bool kIsX86 = true;
#else
constexpr bool kIsX86 = false;
#endif

std::atomic<Backend> backendLimit = Backend::avx512;

std::shared_ptr<const CompiledProgram> compileUncached(const Program& program, Backend backend) {
  if (backend > bestBackend()) fail("this CPU, or ONEDNN_MAX_CPU_ISA, rules out loops with {}", toString(backend));
  if constexpr (kIsX86) {
    if (backend != Backend::interpreter) return compileToX86(program, backend);
  }
  return compileToBytecode(program);
}

}  // namespace

std::string_view toString(Backend backend) {
  if (backend == Backend::interpreter) return "interpreter";
  return backend == Backend::avx2 ? "JIT avx2" : "JIT avx512";
}

std::string describe(Backend backend, int threads) { return withThreadCount(toString(backend), threads); }

Backend bestBackend() {
  // oneDNN's instruction sets are bit masks, each with the bits of the sets that it includes.
  const auto has = [](dnnl_cpu_isa_t isa) { return kIsX86 && (dnnl_get_effective_cpu_isa() & isa) == isa; };
  if (!has(dnnl_cpu_isa_avx2)) return Backend::interpreter;
  return std::min(has(dnnl_cpu_isa_avx512_core) ? Backend::avx512 : Backend::avx2, backendLimit.load());
}

Backend setBackendLimit(Backend limit) { return backendLimit.exchange(limit); }

std::shared_ptr<const CompiledProgram> compile(const Program& program, Backend backend) {
  static std::mutex mutex;
  // The code lives only as long as some plan holds it.
  static std::map<std::pair<Backend, Program>, std::weak_ptr<const CompiledProgram>> cache;
  static size_t nextSweep = 0;

  const std::scoped_lock lock(mutex);
  std::weak_ptr<const CompiledProgram>& known = cache[{backend, program}];
  std::shared_ptr<const CompiledProgram> compiled = known.lock();
  if (!compiled) known = compiled = compileUncached(program, backend);
  if (cache.size() >= nextSweep) {
    std::erase_if(cache, [](const auto& entry) { return entry.second.expired(); });
    nextSweep = 2 * cache.size();
  }
  return compiled;
}

}  // namespace dodiff::jit
