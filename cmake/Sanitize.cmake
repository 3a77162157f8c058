# Included by the presets `sanitize` and `thread`, whose time goes to compiling far more than to running the tests.

if(CMAKE_CXX_FLAGS_DEBUG MATCHES "-fsanitize=thread")
  set(telquel_optimised telquel_backends telquel_tensor)
else()
  set(telquel_optimised telquel_backends telquel_base telquel_cache telquel_chat telquel_formats telquel_jinja
      telquel_tensor backends_test chat_test)

  # UBSan checks every use of a pointer, and most of those are in the templates of system headers. There, it
  # keeps only its other checks; ASan still sees every access. The path is relative, so that ccache can share
  # the objects between clones.
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/unchecked.txt" CONTENT [[
[{alignment,function,null,object-size,pointer-overflow,vptr}]
src:/usr/include/*
src:*/include/c++/*
]])
  add_compile_options(-fsanitize-ignorelist=unchecked.txt)
endif()

# A precompiled header must have the options of every unit that uses it. The release build checks the format
# strings and gives the warnings.
set(telquel_shared_options -fPIC -ffp-contract=off -DFMT_CONSTEVAL= -w)
add_compile_options(${telquel_shared_options})
add_link_options(-fuse-ld=lld)

# Makes the target precompiled-LEVEL. A precompiled header records the path of its text. If that were in the
# checkout, as with CMake's own support, ccache could share no object between clones. So the text is first copied
# to the user's cache folder.
function(telquel_precompile level)
  set(cache "$ENV{XDG_CACHE_HOME}")
  if(NOT cache)
    set(cache "$ENV{HOME}/.cache")
  endif()
  file(SHA256 "${PROJECT_SOURCE_DIR}/cmake/precompiled.h" hash)
  set(header "${cache}/telquel/precompiled/${hash}.h")
  configure_file("${PROJECT_SOURCE_DIR}/cmake/precompiled.h" "${header}" COPYONLY)
  set(output "${PROJECT_BINARY_DIR}/${level}.pch")
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_DEBUG}")
  add_custom_command(OUTPUT "${output}" DEPENDS "${header}" DEPFILE "${output}.d" WORKING_DIRECTORY /
    COMMAND "${CMAKE_CXX_COMPILER}" ${flags} ${telquel_shared_options} -${level} -std=c++${CMAKE_CXX_STANDARD}
            -fvisibility=hidden -fvisibility-inlines-hidden -DFMT_SHARED -fpch-instantiate-templates
            -Xclang -fno-pch-timestamp -MD -MF "${output}.d" -xc++-header "${header}" -o "${output}")
  add_custom_target(precompiled-${level} DEPENDS "${output}")
endfunction()

# Only the targets in which the tests spend their time are optimised. The others compile in a third of the time.
function(telquel_set_levels folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "^(telquel_|fuzz_)|_test$")
  list(REMOVE_ITEM targets telquel_completion)
  foreach(target IN LISTS targets)
    set(level O0)
    if(target IN_LIST telquel_optimised)
      set(level O1)
    endif()
    target_compile_options(${target} PRIVATE -${level})
    if(NOT target STREQUAL "telquel_backends")  # its kernels are compiled for other instruction sets
      target_compile_options(${target} PRIVATE "SHELL:-include-pch ${level}.pch")
      add_dependencies(${target} precompiled-${level})
    endif()
  endforeach()
  get_directory_property(subfolders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(subfolder IN LISTS subfolders)
    telquel_set_levels("${subfolder}")
  endforeach()
endfunction()

cmake_language(DEFER CALL telquel_precompile O0)
cmake_language(DEFER CALL telquel_precompile O1)
cmake_language(DEFER CALL telquel_set_levels "${PROJECT_SOURCE_DIR}")
