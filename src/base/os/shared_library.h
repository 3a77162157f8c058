#pragma once

namespace telquel {

// A function of a shared library, which then stays loaded. Null if the library or the function is missing.
void* find_shared_function(const char* library, const char* function);

}  // namespace telquel
