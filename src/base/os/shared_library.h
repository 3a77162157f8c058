#pragma once

#include <string>

namespace telquel {

// Looks up a function in a shared library, which stays loaded. Returns null if either is missing.
void* find_shared_function(const char* library, const char* function);

// Returns bytes that identify the build of the program or shared library that holds `code`: its GNU build id,
// or if it was linked without one, all of its read-only segments.
std::string build_identity(const void* code);

}  // namespace telquel
