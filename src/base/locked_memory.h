#pragma once

#include <cstdint>

namespace telquel {

// Whether the system would let this process keep so many more bytes in memory with pin_file_pages().
bool may_lock_memory(int64_t bytes);

}  // namespace telquel
