#include "base/os/memory.h"

#include <sys/mman.h>

#include <cstring>

#include "base/os/huge_pages.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

bool is_mapped(std::byte* page) { return ::msync(page, 1, MS_ASYNC) == 0; }

TEST(Mapping, OwnsWholeHugePagesAndGivesThemBack) {
  constexpr size_t kLargestPage = 64 << 10;
  std::byte* last_page = nullptr;
  {
    const Mapping mapping = Mapping::anonymous(kHugePageBytes + 1);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(mapping.data()) % kHugePageBytes, 0);
    mapping.data()[kHugePageBytes] = std::byte{1};
    last_page = mapping.data() + 2 * kHugePageBytes - kLargestPage;
    EXPECT_TRUE(is_mapped(last_page));
  }
  EXPECT_FALSE(is_mapped(last_page));
}

TEST(Mapping, AFileReadsTheSameInHugePages) {
  std::string bytes(2 * kHugePageBytes + 100, 0);
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251);
  const TempFolder folder;
  const Mapping file = Mapping::of_file(folder.write("weights", bytes));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(file.data()) % kHugePageBytes, 0);
  populate_huge_file_pages({file.data() + 7, bytes.size() - 7});
  EXPECT_EQ(std::memcmp(file.data(), bytes.data(), bytes.size()), 0);
}

}  // namespace
}  // namespace telquel::testing
