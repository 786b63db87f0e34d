#include "fiber.h"

// Saves the registers that a call must preserve. The jump at the end of the x86 version, in place of a return,
// is predicted from where it went last, which is nearly always right: threads stop at the same places.
asm(R"(
  .pushsection .text
  .globl emulator_switch_fiber
  .hidden emulator_switch_fiber
  .p2align 4
emulator_switch_fiber:
)"
#if defined(__x86_64__)
    R"(
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rcx
  jmp *%rcx
)"
#elif defined(__aarch64__)
    R"(
  sub sp, sp, #160
  stp x19, x20, [sp, #0];  stp x21, x22, [sp, #16];  stp x23, x24, [sp, #32];  stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]; stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96];   stp d10, d11, [sp, #112]; stp d12, d13, [sp, #128]; stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x19, x20, [sp, #0];  ldp x21, x22, [sp, #16];  ldp x23, x24, [sp, #32];  ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]; ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96];   ldp d10, d11, [sp, #112]; ldp d12, d13, [sp, #128]; ldp d14, d15, [sp, #144]
  add sp, sp, #160
  ret
)"
#else
#error "The emulator runs on x86-64 and AArch64"
#endif
    ".popsection");

namespace emulator {

// The words of a new fiber's frame, and which of them the switch takes for the address to resume at.
#if defined(__x86_64__)
constexpr int kFrameWords = 8, kResumeWord = 6;  // the last word stands for the entry's return address
#else
constexpr int kFrameWords = 20, kResumeWord = 11;
#endif

Fiber make_fiber(char* top, void (*entry)()) {
  void** frame = reinterpret_cast<void**>(top) - kFrameWords;
  for (int i = 0; i < kFrameWords; ++i) frame[i] = nullptr;
  frame[kResumeWord] = reinterpret_cast<void*>(entry);
  return frame;
}

}  // namespace emulator
