cmake_minimum_required(VERSION 3.25)
# The one place that holds the version; pyproject.toml reads it too.
project(telquel VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Runs language-model checkpoints exactly as they were published")

option(TELQUEL_TESTS "Build the unit tests" OFF)
option(TELQUEL_PYTHON "Build the Python extension" OFF)
option(TELQUEL_OPS_ONLY "Build only the back ends and their tests" OFF)
option(TELQUEL_PORTABLE_ONLY "Build only the portable kernels, which are slow" OFF)
option(TELQUEL_BASELINE_ONLY "Build only the portable kernels, and those for plain AVX2 or NEON" OFF)
option(TELQUEL_UNITY "Compile each folder as one unit: faster from nothing, slower after an edit" ON)
option(TELQUEL_WERROR "Treat warnings as errors" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# The same objects go into the command and into the shared library.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)  # as in a project that adds this one and names none
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
endif()

# The compiler may not fuse a multiply and an add by itself: it would do so in one loop and not in
# its twin, and a token's bits would then depend on the batch.
add_compile_options(-ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(TELQUEL_WERROR)
  add_compile_options(-Werror)
endif()

include(cmake/Layer.cmake)
if(TELQUEL_OPS_ONLY)
  include(cmake/OpsOnly.cmake)
  return()
endif()

include(cmake/Dependencies.cmake)
include(cmake/Vulkan.cmake)
add_subdirectory(src)
if(TELQUEL_PYTHON)
  add_subdirectory(python)
endif()
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()

if(TELQUEL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
