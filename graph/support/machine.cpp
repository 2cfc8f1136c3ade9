// OpenMP is loaded for oneDNN's sake, and serves here to read its settings. dodiff never starts a team.

#include "graph/support/machine.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include <omp.h>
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

/// Under OMP_PROC_BIND, OpenMP has pinned the main thread, and alone knows what the process was given.
int coresByAffinity() {
  cpu_set_t cores;
  const bool isKnown = sched_getaffinity(0, sizeof(cores), &cores) == 0 && omp_get_proc_bind() == omp_proc_bind_false;
  return isKnown ? CPU_COUNT(&cores) : omp_get_num_procs();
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
  const int cores = coresByAffinity();
  const int asked = std::min(omp_get_max_threads(), kMaxThreads);
  // OpenMP ignores a setting that is no positive number, such as an empty one.
  const char* setting = std::getenv("OMP_NUM_THREADS");
  if (setting != nullptr && std::strtol(setting, nullptr, 10) > 0) return asked;
  return static_cast<int>(std::min<int64_t>({asked, cores, ownQuotas().cores}));
}

int hardThreadLimit() { return omp_get_thread_limit(); }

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
  cpu_set_t cores;
  if (sched_getaffinity(getpid(), sizeof(cores), &cores) != 0) return;
  // Under OMP_PROC_BIND, OpenMP has pinned the main thread to the first of its places.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  sched_setaffinity(0, sizeof(cores), &cores);
}

}  // namespace dodiff
