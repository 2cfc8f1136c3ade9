#include "graph/support/machine.h"

#include <cstdlib>
#include <future>

#include <catch2/catch_test_macros.hpp>
#include <sched.h>

#include "tests/support/files.h"

using namespace dodiff;
using namespace dodiff::test;

namespace {

Quotas quotasOf(std::string_view membership, const std::map<std::string, std::string>& files) {
  const ScratchFolder folder;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((folder / name).parent_path());
    folder.write(name, text);
  }
  return Quotas::of(folder.write("cgroup", membership), folder.path());
}

}  // namespace

TEST_CASE("the tightest quota of a group and its ancestors counts", "[machine]") {
  const Quotas quotas = quotasOf("0::/pods/one\n", {{"pods/cpu.max", "250000 100000\n"},
                                                    {"pods/memory.max", "max\n"},
                                                    {"pods/one/cpu.max", "max 100000\n"},
                                                    {"pods/one/memory.max", "8589934592\n"},
                                                    {"pods/other/cpu.max", "100000 100000\n"}});
  CHECK(quotas.cores == 3);
  CHECK(quotas.memoryBytes == int64_t{1} << 33);
}

TEST_CASE("a container with cgroups of version 1 has its quotas at the mount points", "[machine]") {
  const Quotas quotas = quotasOf("5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n",
                                 {{"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                  {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                  {"memory/memory.limit_in_bytes", "1048576\n"}});
  CHECK(quotas.cores == 1);
  CHECK(quotas.memoryBytes == 1 << 20);
}

TEST_CASE("without quotas there is no limit", "[machine]") {
  const Quotas quotas =
      quotasOf("1:cpu:/\n0::/\n", {{"cpu/cpu.cfs_quota_us", "-1\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}});
  CHECK(quotas.cores == INT64_MAX);
  CHECK(quotas.memoryBytes == INT64_MAX);
}

TEST_CASE("the default number of threads follows CPU affinity", "[machine]") {
  if (std::getenv("OMP_NUM_THREADS") != nullptr) SKIP("OMP_NUM_THREADS decides");
  const auto countOnOneCore = [] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    return defaultThreadCount();
  };
  // An OpenMP runtime takes its cores from the first thread that it meets.
  CHECK(defaultThreadCount() >= 1);
  CHECK(std::async(std::launch::async, countOnOneCore).get() == 1);
  setenv("OMP_NUM_THREADS", "", /*replace=*/1);
  CHECK(std::async(std::launch::async, countOnOneCore).get() == 1);
  unsetenv("OMP_NUM_THREADS");
}
