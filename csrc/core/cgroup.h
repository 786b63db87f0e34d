// The control groups (version 1 or 2) through which a container limits this process.
#pragma once

#include <string>
#include <vector>

namespace pydl {

// The folders whose limits apply for a controller such as "cpu": those of the process's groups and of all their
// ancestors. Some may not exist, since a container may see only the top one. `root` is put before /proc and /sys.
std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller);

}  // namespace pydl
