// How many threads this process should use.
#pragma once

#include <string>

#include "core/compiler.h"

namespace pydl {

int64_t default_thread_count();

// The CPUs that cgroups (version 1 or 2) grant this process, rounded up, or 0 without a quota. `root` is put
// before /proc and /sys.
int64_t cgroup_cpu_quota(const std::string& root);

}  // namespace pydl
