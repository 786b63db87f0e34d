# The build that `make sanitize` and `make fuzz` run. Python is not instrumented, so it must preload libasan.

set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr)
# These come after a target's own options, so -O1 holds for the kernels too.
target_compile_options(pydl_options INTERFACE ${sanitizers} -O1 -g1 -fno-omit-frame-pointer)
target_compile_definitions(pydl_options INTERFACE _GLIBCXX_ASSERTIONS)
target_link_options(pydl_options INTERFACE ${sanitizers})

# In the kernels, the checks left out would take most of the compiler's time.
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS csrc/cpu/*.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS
  "-fno-sanitize=null,alignment,pointer-overflow,object-size;-fno-sanitize-address-use-after-scope")

file(GLOB parsers CONFIGURE_DEPENDS csrc/text/*.cpp)
set_source_files_properties(${parsers} PROPERTIES COMPILE_OPTIONS -fsanitize-coverage=trace-pc)
target_sources(_C PRIVATE tests/fuzz/coverage.cpp)
target_link_options(_C PRIVATE LINKER:-Bsymbolic-functions) # libFuzzer has a hook of the same name, which only exits

# ThreadSanitizer cannot share a process with AddressSanitizer.
file(GLOB core CONFIGURE_DEPENDS csrc/core/*.cpp)
add_executable(thread_pool_race EXCLUDE_FROM_ALL tests/core/thread_pool_race.cpp ${core})
target_include_directories(thread_pool_race PRIVATE csrc)
target_compile_options(thread_pool_race PRIVATE -fsanitize=thread -O1 -g1)
target_link_options(thread_pool_race PRIVATE -fsanitize=thread)
target_link_libraries(thread_pool_race PRIVATE Threads::Threads)
