# telquel_layer(NAME USES targets... [EXCLUDE regex]) makes the library telquel_NAME of every source
# under src/NAME, so that a new model or format needs no edit to the build.
function(telquel_layer name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "USES" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/src/${name}/*.cc")
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${ARG_EXCLUDE}")
  endif()
  add_library(telquel_${name} STATIC ${sources})
  target_include_directories(telquel_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(telquel_${name} PUBLIC ${ARG_USES})
endfunction()
