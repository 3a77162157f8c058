#pragma once

#include <cstdint>

namespace telquel {

// The bytes that could be taken now without swapping, as the system estimates them. See also memory_limit().
int64_t memory_available();

}  // namespace telquel
