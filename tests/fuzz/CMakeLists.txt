# The GEN parser is compiled again, to spare the fuzzer the rest of the command.
add_library(fuzz_targets STATIC input.cc file_targets.cc network_targets.cc request_targets.cc
            "${PROJECT_SOURCE_DIR}/src/cli/migrating/pipe/request_line.cc")
telquel_group_by_folder(fuzz_targets)
target_include_directories(fuzz_targets PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(fuzz_targets PUBLIC telquel_verify telquel_server)

add_executable(fuzz_test replay_test.cc)
add_dependencies(unit_tests fuzz_test)
target_link_libraries(fuzz_test PRIVATE fuzz_targets GTest::gtest_main)
target_compile_definitions(fuzz_test PRIVATE TELQUEL_CORPUS="${CMAKE_CURRENT_SOURCE_DIR}/corpus")
set_target_properties(fuzz_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
gtest_discover_tests(fuzz_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS fuzz)

# Only the preset "fuzz" can link it. Every build declares it, so that scripts/lint knows its flags.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cc mutator.cc)
target_link_libraries(fuzzer PRIVATE fuzz_targets)
target_compile_definitions(fuzzer PRIVATE TELQUEL_SOURCES="${PROJECT_SOURCE_DIR}/src")
if(NOT CMAKE_CXX_FLAGS_DEBUG MATCHES "fuzzer-no-link")
  return()
endif()
target_compile_options(fuzzer PRIVATE -fno-sanitize=all -O2)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)

# These two shorten the build. No target opens a socket.
set_source_files_properties("${PROJECT_SOURCE_DIR}/src/server/http/listener.cc"
                            "${PROJECT_SOURCE_DIR}/src/server/http/connection.cc" TARGET_DIRECTORY telquel_server
                            PROPERTIES HEADER_FILE_ONLY ON)
target_precompile_headers(telquel_base PRIVATE <algorithm> <cmath> <filesystem> <functional> <map> <memory> <mutex>
                          <optional> <ranges> <set> <span> <string> <variant> <vector> <fmt/format.h>)
foreach(layer tensor program backends cache formats checkpoint hub tokenizer jinja chat grammar models runtime engine
        api verify server)
  target_precompile_headers(telquel_${layer} REUSE_FROM telquel_base)
endforeach()
set_source_files_properties("${PROJECT_SOURCE_DIR}/src/backends/cpu/builds/portable.cc" TARGET_DIRECTORY
                            telquel_backends PROPERTIES SKIP_PRECOMPILE_HEADERS ON)  # it has flags of its own
