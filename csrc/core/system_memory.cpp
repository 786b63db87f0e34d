#include "core/system_memory.h"

#include <fstream>
#include <initializer_list>
#include <limits>
#include <optional>

#include "core/cgroup.h"

namespace pydl {
namespace {

// Nothing if the file is missing, or says "max".
std::optional<int64_t> number_in(const std::string& path) {
  int64_t number;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// For a file whose lines start with a name and a number.
std::optional<int64_t> sum_in(const std::string& path, std::initializer_list<const char*> names) {
  std::optional<int64_t> sum;
  std::ifstream file(path);
  std::string name;
  for (int64_t number; file >> name >> number; file.ignore(std::numeric_limits<std::streamsize>::max(), '\n'))
    for (const char* wanted : names)
      if (name == wanted) sum = sum.value_or(0) + number;
  return sum;
}

struct GroupFiles {
  const char *limit, *used, *active_copies, *inactive_copies;
};

constexpr GroupFiles kVersions[] = {
    {"/memory.limit_in_bytes", "/memory.usage_in_bytes", "total_active_file", "total_inactive_file"},
    {"/memory.max", "/memory.current", "active_file", "inactive_file"}};

// How much more a group may move to swap. Version 1 limits memory and swap together.
int64_t swap_allowance(const std::string& folder, int64_t limit) {
  if (const auto both = number_in(folder + "/memory.memsw.limit_in_bytes")) return *both - limit;
  return number_in(folder + "/memory.swap.max").value_or(INT64_MAX);
}

}  // namespace

SystemMemory system_memory(const std::string& root) {
  const auto bytes = [&](const char* name, int64_t otherwise) {
    const auto kilobytes = sum_in(root + "/proc/meminfo", {name});
    return kilobytes ? *kilobytes * 1024 : otherwise;
  };
  const int64_t total = bytes("MemTotal:", -1), available = bytes("MemAvailable:", total);
  if (total < 0) return {INT64_MAX, INT64_MAX};
  const int64_t swap = bytes("SwapTotal:", 0), free_swap = swap ? bytes("SwapFree:", 0) : 0;
  SystemMemory memory{total + swap, available + free_swap};
  for (const std::string& folder : cgroup_folders(root, "memory"))
    for (const GroupFiles& files : kVersions) {
      const int64_t limit = number_in(folder + files.limit).value_or(INT64_MAX);
      if (limit >= total) continue;
      const int64_t allowance = swap ? swap_allowance(folder, limit) : 0;
      const int64_t copies = sum_in(folder + "/memory.stat", {files.active_copies, files.inactive_copies}).value_or(0);
      const int64_t unused = limit - number_in(folder + files.used).value_or(0) + copies;
      memory.total = lesser(memory.total, limit + lesser(swap, allowance));
      memory.available = lesser(memory.available, greater(unused, 0) + lesser(free_swap, allowance));
    }
  return memory;
}

}  // namespace pydl
