#include <cstdlib>
#include <sstream>
#include <string>

#include "core/error.h"
#include "cuda/trials.h"

namespace pydl::cuda {
namespace {

bool has_hopper_code() {
#ifdef PYDL_EMULATED
  return true;
#else
  bool built = false;
  for (const int architecture : {__CUDA_ARCH_LIST__}) built |= architecture == 900;
  return built;
#endif
}

// A bit for each Trial.
unsigned read_trials() {
  const char* value = std::getenv("PYDL_CUDA_TRIALS");
  std::istringstream names(value ? value : "");
  unsigned chosen = 0;
  for (std::string name; std::getline(names, name, ',');) {
    PYDL_CHECK(Value, name == "wgmma" || name == "overlap", "PYDL_CUDA_TRIALS names \"", name,
               "\"; it takes wgmma, overlap or wgmma,overlap");
    chosen |= 1 << static_cast<int>(name == "wgmma" ? Trial::Wgmma : Trial::Overlap);
  }
  return has_hopper_code() ? chosen : 0;
}

}  // namespace

bool uses_trial(const Properties& card, Trial trial) {
  static const unsigned chosen = read_trials();
  return card.architecture == 90 && chosen >> static_cast<int>(trial) & 1;
}

}  // namespace pydl::cuda
