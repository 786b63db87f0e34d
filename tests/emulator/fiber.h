// Cooperative switching between stacks. ucontext would make a system call at each switch.
#pragma once

namespace emulator {

// A suspended fiber is its stack pointer: its registers are on its stack.
using Fiber = void*;

// A fiber that will call `entry`, which must not return, on the stack that ends at the 16-byte-aligned `top`.
Fiber make_fiber(char* top, void (*entry)());

// Suspends the caller into `from` and resumes `to`.
void switch_fiber(Fiber* from, Fiber to) asm("emulator_switch_fiber");

}  // namespace emulator
