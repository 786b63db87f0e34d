// Chooses the copy of the CPU kernels that this machine runs.
#pragma once

#include <string>
#include <vector>

namespace pydl::cpu {

// Registers the fastest copy, or the one that PYDL_CPU_ISA names. Raises if that one is unknown or cannot run here.
void install();

std::string active_isa();

// Those that this CPU can run, slowest first.
std::vector<std::string> supported_isas();

}  // namespace pydl::cpu
