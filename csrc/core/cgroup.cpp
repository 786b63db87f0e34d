#include "core/cgroup.h"

#include <fstream>

namespace pydl {

std::vector<std::string> cgroup_folders(const std::string& root, const std::string& controller) {
  std::vector<std::string> folders;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       getline(groups, id, ':') && getline(groups, controllers, ':') && getline(groups, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) continue;
    for (path = "/" + path; !path.empty(); path.erase(path.rfind('/')))
      folders.push_back(root + "/sys/fs/cgroup/" + controllers + path);
  }
  return folders;
}

}  // namespace pydl
