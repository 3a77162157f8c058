# Builds the back ends and their tests alone, with no compiled library from the system: fmt is used as
# headers, and GoogleTest is built from its sources. That lets a bare cross compiler build them.
set(TELQUEL_GTEST_SOURCES /usr/src/googletest/googletest CACHE PATH "From the package googletest")
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS src/base/*.cc src/base/os/*.cc src/tensor/*.cc src/program/*.cc)
# These need hwloc, utf8proc and simdjson. The linker drops the functions that call them, which no op does.
list(FILTER sources EXCLUDE REGEX "/base/(os/cores|utf8)\\.cc$")
add_library(telquel_program STATIC ${sources} tests/ops_only/unescaped.cc)
target_compile_options(telquel_program PRIVATE -ffunction-sections)
target_link_options(telquel_program INTERFACE LINKER:--gc-sections)
telquel_group_by_folder(telquel_program src)
target_include_directories(telquel_program PUBLIC src include)
target_compile_definitions(telquel_program PUBLIC FMT_HEADER_ONLY)
target_link_libraries(telquel_program PUBLIC Threads::Threads)
add_subdirectory(src/backends)

add_library(gtest STATIC "${TELQUEL_GTEST_SOURCES}/src/gtest-all.cc" "${TELQUEL_GTEST_SOURCES}/src/gtest_main.cc")
target_include_directories(gtest SYSTEM PUBLIC "${TELQUEL_GTEST_SOURCES}/include" PRIVATE "${TELQUEL_GTEST_SOURCES}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS tests/backends/*.cc)
add_executable(backends_test ${sources})
telquel_group_by_folder(backends_test)
target_include_directories(backends_test PRIVATE tests)
target_link_libraries(backends_test PRIVATE telquel_backends gtest)

# Optimising what does no arithmetic would only lengthen the build.
target_compile_options(backends_test PRIVATE -O0)
set_source_files_properties(tests/backends/harness.cc PROPERTIES COMPILE_OPTIONS -O2)
target_compile_options(gtest PRIVATE -O0)
if(CMAKE_CROSSCOMPILING_EMULATOR)  # no test below runs the portable kernels
  set_property(SOURCE src/backends/cpu/builds/portable.cc TARGET_DIRECTORY telquel_backends
               APPEND PROPERTY COMPILE_OPTIONS -O0)
endif()

# Tests exist for the builds that a processor is found to run. So one that is wrongly found crashes, and one
# that is missed leaves its filter without a test.
function(telquel_emulate processor filter)
  add_test(NAME ${processor} COMMAND backends_test "--gtest_filter=${filter}")
  set_tests_properties(${processor} PROPERTIES ENVIRONMENT QEMU_CPU=${processor}
                       PASS_REGULAR_EXPRESSION "PASSED  . [1-9]" FAIL_REGULAR_EXPRESSION "FAILED")
endfunction()

if(CMAKE_CROSSCOMPILING_EMULATOR)
  enable_testing()
  # On plain Armv8.0, `auto` multiplies in f32 too, and differs only in the type of the KV cache.
  telquel_emulate(cortex-a53 "-*/portable_*:*LinearTest.*_f32:*/RowTest.*_f32:*/RecurrentTest.*_f32")
  telquel_emulate(neoverse-n1 "*/neon_*-*/neon_auto:*/neon_f32:*/neon_int8")  # with dotprod
  telquel_emulate(max "*/neon_i8mm_bf16_*-*/RowTest.*:*/RecurrentTest.*:*/BlockTest.*")  # no bf16 kernels there
endif()
