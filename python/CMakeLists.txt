find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind 3 CONFIG REQUIRED)

# The engine is linked in and hidden, so the package needs no libtelquel.so, and cannot clash with one.
nanobind_add_module(telquel_python NB_STATIC NB_SUPPRESS_WARNINGS extension/module.cc extension/reply.cc)
target_compile_options(nanobind-static PRIVATE -w)
target_include_directories(telquel_python PRIVATE .)
target_link_libraries(telquel_python PRIVATE telquel_api)
target_link_options(telquel_python PRIVATE LINKER:--exclude-libs,ALL)

# With links to the sources beside the extension, PYTHONPATH=build/release/python gives the whole package.
set(package "${CMAKE_CURRENT_BINARY_DIR}/telquel")
set_target_properties(telquel_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB entries CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/telquel" telquel/*.py* telquel/[a-z]*)
foreach(entry IN LISTS entries)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/telquel/${entry}" "${package}/${entry}" SYMBOLIC)
endforeach()
