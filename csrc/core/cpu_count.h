// How many threads this process should use, and where they run.
#pragma once

#include <string>

#include "core/compiler.h"

namespace pydl {

int64_t default_thread_count();

// The CPUs that cgroups (version 1 or 2) grant this process, rounded up, or 0 without a quota. `root` is put
// before /proc and /sys.
int64_t cgroup_cpu_quota(const std::string& root);

// The core that runs this thread, or -1 where the system does not tell.
int current_cpu();
// Moves this thread to another of the cores that it may use, if there is one, and leaves it free to return.
void leave_cpu(int cpu);

}  // namespace pydl
