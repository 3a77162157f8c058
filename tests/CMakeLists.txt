find_package(GTest REQUIRED)
include(GoogleTest)

add_custom_target(unit_tests)  # all that ctest runs

# One program per layer: tests/NAME/**/*_test.cc, linked against telquel_NAME.
function(telquel_layer_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${name}/*.cc")
  add_executable(${name}_test ${sources})
  telquel_group_by_folder(${name}_test)
  add_dependencies(unit_tests ${name}_test)
  target_include_directories(${name}_test PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE telquel_${name} GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST PROPERTIES LABELS ${name}
                       ENVIRONMENT VK_LOADER_DRIVERS_SELECT=lvp*)  # `auto` would choose a real GPU
endfunction()

telquel_layer_tests(base)
telquel_layer_tests(text)
telquel_layer_tests(checkpoint)
telquel_layer_tests(chat)
telquel_layer_tests(backends)
telquel_layer_tests(models)
telquel_layer_tests(state)
telquel_layer_tests(engine)
telquel_layer_tests(capi)

add_executable(replies tools/replies.cc)
target_link_libraries(replies PRIVATE telquel_engine)
set_target_properties(replies PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

if(TELQUEL_SERVER)
  telquel_layer_tests(server)
  add_executable(scripted_server cli/scripted_server.cc)
  target_link_libraries(scripted_server PRIVATE telquel_cli)
  add_subdirectory(fuzz)
endif()

# These need a device, so tests/cli/test_vulkan.py and scripts/check-rdna4 run them.
if(TELQUEL_HAS_VULKAN)
  add_executable(vulkan_test vulkan/device_test.cc)
  target_link_libraries(vulkan_test PRIVATE telquel_backends GTest::gtest_main)
  add_executable(compile_shaders tools/compile_shaders.cc)
  target_link_libraries(compile_shaders PRIVATE telquel_backends)
  set_target_properties(vulkan_test compile_shaders PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
endif()
