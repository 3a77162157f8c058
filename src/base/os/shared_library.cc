#include "base/os/shared_library.h"

#include <dlfcn.h>

namespace telquel {

void* find_shared_function(const char* library, const char* function) {
  void* handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle != nullptr ? ::dlsym(handle, function) : nullptr;
}

}  // namespace telquel
