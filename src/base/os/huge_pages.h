#pragma once

#include <cstddef>
#include <span>

namespace telquel {

// The size of a huge page. Every Mapping starts on a multiple of this size, and reserves its address space in
// whole huge pages.
inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// Like populate_file_pages(), but asks for huge pages, which also cover the bytes around the range. Data that
// is already in the page cache as small pages, as after a download, is copied once.
void populate_huge_file_pages(std::span<const std::byte> bytes);

}  // namespace telquel
