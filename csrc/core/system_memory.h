// How much memory the system could really give. Linux grants more, and then kills the process that touches it.
#pragma once

#include <string>

#include "core/compiler.h"

namespace pydl {

// In bytes, swap included, and within the limits of the cgroups. Both are INT64_MAX where the system does not say.
struct SystemMemory {
  int64_t total;
  int64_t available;  // unused, or holding only copies of files
};

// `root` is put before /proc and /sys.
SystemMemory system_memory(const std::string& root);

}  // namespace pydl
