telquel_layer(api USES telquel_engine)
set_source_files_properties(c_api.cc PROPERTIES COMPILE_DEFINITIONS TELQUEL_VERSION="${PROJECT_VERSION}")

# For add_subdirectory: the same interface as the installed library, linked statically.
add_library(telquel::telquel ALIAS telquel_api)

# libtelquel.so. It holds every object file of the api layer, and whatever those use from the other layers.
add_library(telquel_shared SHARED $<TARGET_OBJECTS:telquel_api>)
target_link_libraries(telquel_shared PRIVATE telquel_engine)
target_include_directories(telquel_shared INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(telquel_shared INTERFACE cxx_std_20)
configure_file(exports.map.in exports.map @ONLY)
target_link_options(telquel_shared PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map")
# The library must stay loaded after dlclose, because its SIGBUS handler remains installed.
target_link_options(telquel_shared PRIVATE "LINKER:-z,nodelete")
set_target_properties(telquel_shared PROPERTIES
  OUTPUT_NAME telquel
  EXPORT_NAME telquel
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}"
  LINK_DEPENDS "${CMAKE_CURRENT_BINARY_DIR}/exports.map"
  VERSION ${PROJECT_VERSION}
  SOVERSION 0)  # never changes, so that compiled C programs keep running: see docs/compatibility.md
if(SKBUILD OR NOT PROJECT_IS_TOP_LEVEL)
  set_target_properties(telquel_shared PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
