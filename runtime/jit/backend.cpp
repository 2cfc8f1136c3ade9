#include "runtime/jit/backend.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include <fmt/format.h>
#include <oneapi/dnnl/dnnl.h>

#include "graph/support/fail.h"

namespace dodiff::jit {
namespace {

#ifdef __x86_64__
constexpr bool kIsX86 = true;
#else
constexpr bool kIsX86 = false;
#endif

constexpr size_t kMaxCachedPrograms = 1024;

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

std::string describe(Backend backend, int threads) {
  return fmt::format("{}, {} thread{}", toString(backend), threads, threads == 1 ? "" : "s");
}

Backend bestBackend() {
  // oneDNN's instruction sets are bit masks, each with the bits of the sets that it includes.
  const auto has = [](dnnl_cpu_isa_t isa) { return kIsX86 && (dnnl_get_effective_cpu_isa() & isa) == isa; };
  if (!has(dnnl_cpu_isa_avx2)) return Backend::interpreter;
  return std::min(has(dnnl_cpu_isa_avx512_core) ? Backend::avx512 : Backend::avx2, backendLimit.load());
}

Backend setBackendLimit(Backend limit) { return backendLimit.exchange(limit); }

std::shared_ptr<const CompiledProgram> compile(const Program& program, Backend backend) {
  static std::mutex mutex;
  static std::map<std::pair<Backend, Program>, std::shared_ptr<const CompiledProgram>> cache;

  const std::scoped_lock lock(mutex);
  // Dropping all is harmless: each loop keeps its own code alive, and compiling is quick.
  if (cache.size() == kMaxCachedPrograms) cache.clear();
  std::shared_ptr<const CompiledProgram>& compiled = cache[{backend, program}];
  if (!compiled) compiled = compileUncached(program, backend);
  return compiled;
}

}  // namespace dodiff::jit
