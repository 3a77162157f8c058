find_package(GTest REQUIRED)
include(GoogleTest)

# One program per layer: tests/NAME/**/*_test.cc, linked against telquel_NAME.
function(telquel_layer_tests name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${name}/*.cc")
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${name}_test PRIVATE telquel_${name} GTest::gtest_main)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST)
endfunction()

telquel_layer_tests(base)
telquel_layer_tests(text)
telquel_layer_tests(checkpoint)
telquel_layer_tests(chat)
