#pragma once

#include <cstddef>
#include <span>

namespace telquel {

// Every Mapping starts on a multiple of this, and owns the address space up to the next one after its end.
inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// As populate_file_pages, but into huge pages where the system can, together with whatever shares those.
// Small pages that are in the page cache already, as after a download, are copied once.
void populate_huge_file_pages(std::span<const std::byte> bytes);

}  // namespace telquel
