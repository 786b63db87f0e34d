#include "core/cpu_count.h"

#include <sched.h>

#include <cstdlib>
#include <fstream>
#include <thread>

#include "core/cgroup.h"

namespace pydl {
namespace {

// Version 2 keeps "quota period" in one file, with "max" for no limit. Version 1 has two files, and -1.
int64_t quota_in(const std::string& folder) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

int64_t affinity() {
#ifdef __linux__
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
#endif
  return greater(std::thread::hardware_concurrency(), 1);
}

}  // namespace

int64_t cgroup_cpu_quota(const std::string& root) {
  int64_t smallest = 0;
  for (const std::string& folder : cgroup_folders(root, "cpu"))
    if (const int64_t quota = quota_in(folder); quota && (!smallest || quota < smallest)) smallest = quota;
  return smallest;
}

int64_t default_thread_count() {
  for (const char* name : {"PYDL_NUM_THREADS", "OMP_NUM_THREADS"})
    if (const char* value = std::getenv(name); value && std::atoll(value) > 0) return std::atoll(value);
  const int64_t quota = cgroup_cpu_quota("");
  return quota ? lesser(quota, affinity()) : affinity();
}

int current_cpu() {
#ifdef __linux__
  return sched_getcpu();
#else
  return -1;
#endif
}

void leave_cpu([[maybe_unused]] int cpu) {
#ifdef __linux__
  cpu_set_t allowed;
  if (cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (CPU_COUNT(&others) && sched_setaffinity(0, sizeof others, &others) == 0)
    sched_setaffinity(0, sizeof allowed, &allowed);
#endif
}

}  // namespace pydl
