#pragma once

namespace telquel {

// Looks up a function in a shared library, which stays loaded. Returns null if either is missing.
void* find_shared_function(const char* library, const char* function);

}  // namespace telquel
