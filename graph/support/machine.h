#pragma once

// How much of the machine this process may use.

#include <cstdint>
#include <filesystem>

namespace dodiff {

/// The most threads that one call may ask for.
inline constexpr int kMaxThreads = 1024;

/// The data caches of one core, in bytes.
struct CacheSizes {
  int64_t level1;
  int64_t level2;
};
const CacheSizes& cacheSizes();

/// What a container, or any other control group, allows. INT64_MAX stands for no limit.
struct Quotas {
  /// The tightest ones of the groups that `membership` lists, in the form of /proc/self/cgroup, and of their ancestors.
  static Quotas of(const std::filesystem::path& membership, const std::filesystem::path& mounts);

  /// Rounded up.
  int64_t cores = INT64_MAX;
  int64_t memoryBytes = INT64_MAX;
};

/// OMP_NUM_THREADS if that is set. Otherwise one for each core that CPU affinity and the quota allow, or fewer if the
/// host has asked OpenMP for fewer.
int defaultThreadCount();
/// OMP_THREAD_LIMIT, up to `kMaxThreads`. It bounds the threads that run, and not how work is cut for them.
int hardThreadLimit();
/// The physical memory, or the quota if that is less.
int64_t usableMemoryBytes();

/// Frees the calling thread from the affinity that it has inherited from a pinned thread.
void useAllCoresOfProcess();

}  // namespace dodiff
