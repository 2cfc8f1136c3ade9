#include "graph/support/machine.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

namespace dodiff {
namespace {

namespace fs = std::filesystem;

/// The number at that position in a file. 0 if the file is missing, or says "max".
int64_t numberIn(const fs::path& path, int position = 0) {
  std::ifstream file(path);
  std::string word;
  for (int i = 0; i <= position; ++i) file >> word;
  return std::atoll(word.c_str());  // NOLINT(bugprone-unchecked-string-to-number-conversion)
}

/// Reads the files of both versions of cgroups.
void tighten(Quotas& quotas, const fs::path& group) {
  for (const auto& [time, period] :
       {std::pair(numberIn(group / "cpu.max"), numberIn(group / "cpu.max", 1)),
        std::pair(numberIn(group / "cpu.cfs_quota_us"), numberIn(group / "cpu.cfs_period_us"))}) {
    if (time > 0 && period > 0) quotas.cores = std::min(quotas.cores, (time + period - 1) / period);
  }
  for (const int64_t bytes : {numberIn(group / "memory.max"), numberIn(group / "memory.limit_in_bytes")}) {
    if (bytes > 0) quotas.memoryBytes = std::min(quotas.memoryBytes, bytes);
  }
}

const Quotas& ownQuotas() {
  static const Quotas quotas = Quotas::of("/proc/self/cgroup", "/sys/fs/cgroup");
  return quotas;
}

/// dodiff follows the settings of an OpenMP runtime that the process has loaded. Without one, the functions are null.
struct HostOpenMp {
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  int (*maxThreads)() = find<int()>("omp_get_max_threads");
  int (*binding)() = find<int()>("omp_get_proc_bind");
  int (*placeCount)() = find<int()>("omp_get_num_places");
  int (*coreCountOf)(int) = find<int(int)>("omp_get_place_num_procs");
  void (*coresOf)(int, int*) = find<void(int, int*)>("omp_get_place_proc_ids");
};

const HostOpenMp& hostOpenMp() {
  static const HostOpenMp functions;
  return functions;
}

/// The affinity of a thread, with OpenMP's places: under OMP_PROC_BIND it has pinned the main thread to the first.
std::optional<cpu_set_t> coresOf(pid_t thread) {
  cpu_set_t cores;
  if (sched_getaffinity(thread, sizeof(cores), &cores) != 0) return std::nullopt;
  const HostOpenMp& openMp = hostOpenMp();
  if (openMp.binding == nullptr || openMp.binding() == 0) return cores;
  for (int place = 0; place < openMp.placeCount(); ++place) {
    std::vector<int> ids(openMp.coreCountOf(place));
    openMp.coresOf(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  return cores;
}

/// LLVM's and Intel's runtimes give all cores to a thread when they first meet it, so this restores its affinity.
std::optional<int> threadsInOpenMp() {
  const HostOpenMp& openMp = hostOpenMp();
  if (openMp.maxThreads == nullptr) return std::nullopt;
  cpu_set_t cores;
  const bool knowsCores = sched_getaffinity(0, sizeof(cores), &cores) == 0;
  const int count = openMp.maxThreads();
  if (knowsCores && (openMp.binding == nullptr || openMp.binding() == 0)) sched_setaffinity(0, sizeof(cores), &cores);
  return std::min(count, kMaxThreads);
}

/// As OpenMP does, it ignores a setting that is no positive number, such as an empty one.
std::optional<int> threadsInEnvironment(const char* variable) {
  const char* setting = std::getenv(variable);
  const int64_t count = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  return count > 0 ? std::optional<int>(std::min<int64_t>(count, kMaxThreads)) : std::nullopt;
}

}  // namespace

Quotas Quotas::of(const fs::path& membership, const fs::path& mounts) {
  Quotas quotas;
  std::ifstream lines(membership);
  for (std::string number, controllers, path;
       std::getline(lines, number, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
    // A container may see its own group at the mount point, and nothing under the path that is listed.
    fs::path group = mounts / controllers;
    tighten(quotas, group);
    for (const fs::path& part : fs::path(path).relative_path()) tighten(quotas, group /= part);
  }
  return quotas;
}

int defaultThreadCount() {
  const std::optional<int> setting = threadsInEnvironment("OMP_NUM_THREADS");
  const int asked = threadsInOpenMp().value_or(setting.value_or(kMaxThreads));
  if (setting) return asked;
  const std::optional<cpu_set_t> cores = coresOf(0);
  const int64_t coreCount = cores ? CPU_COUNT(&*cores) : sysconf(_SC_NPROCESSORS_ONLN);
  return static_cast<int>(std::min<int64_t>({asked, coreCount, ownQuotas().cores}));
}

int hardThreadLimit() { return threadsInEnvironment("OMP_THREAD_LIMIT").value_or(kMaxThreads); }

int64_t usableMemoryBytes() {
  static const int64_t bytes = std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE), ownQuotas().memoryBytes);
  return bytes;
}

const CacheSizes& cacheSizes() {
  // Some systems report 0. No core that has vector units has less than these.
  static const CacheSizes sizes{std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10),
                                std::max<int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10)};
  return sizes;
}

void useAllCoresOfProcess() {
  if (const std::optional<cpu_set_t> cores = coresOf(getpid())) sched_setaffinity(0, sizeof(*cores), &*cores);
}

}  // namespace dodiff
