# Included by the preset `sanitize`, whose time goes to compiling far more than to running the tests.

# UBSan checks every use of a pointer, and most of those are in the templates of system headers. There, it
# keeps only its other checks; ASan still sees every access. The path is relative, so that ccache can share
# the objects between clones.
file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/unchecked.txt" CONTENT [[
[{alignment,function,null,object-size,pointer-overflow,vptr}]
src:/usr/include/*
src:*/include/c++/*
]])
add_compile_options(-fsanitize-ignorelist=unchecked.txt -Wno-deprecated-declarations)

# The tests spend little time in these, and without optimisation they compile in half the time.
function(telquel_leave_unoptimised)
  get_directory_property(targets DIRECTORY tests BUILDSYSTEM_TARGETS)
  list(FILTER targets INCLUDE REGEX "_test$")
  # These have long loops, and the linker prefers a test's copy of an inline function to the library's.
  list(REMOVE_ITEM targets backends_test chat_test tokenizer_test)
  foreach(target IN LISTS targets ITEMS fuzz_targets fuzz_test telquel_api telquel_checkpoint telquel_grammar
          telquel_hub telquel_models telquel_server telquel_verify)
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL telquel_leave_unoptimised)
