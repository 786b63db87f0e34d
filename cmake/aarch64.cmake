# The toolchain of `make test-arm`: Debian's cross compiler, and qemu to run the Arm Python.

set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -L /usr/aarch64-linux-gnu)
set(CMAKE_POLICY_DEFAULT_CMP0190 NEW) # lets FindPython use the emulator; needs CMake 4.1
set(PYBIND11_USE_CROSSCOMPILING ON CACHE BOOL "")
