#include "base/os/file_watch.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <array>

#include "support/support.h"

namespace telquel::testing {
namespace {

constexpr size_t kWatchedSize = 1 << 20;

std::byte read_now(const std::byte* address) { return *static_cast<const volatile std::byte*>(address); }

TEST(FileWatch, ALostPageReadsAsZerosAndFailsTheNextCheck) {
  const TempFolder folder;
  const Path path = folder.write("weights", std::string(kWatchedSize, 'x'));
  const std::array files = {Mapping::of_file(path)};
  // With its first name gone and no watch yet, nothing but the bus error tells of the truncation.
  std::filesystem::rename(path, folder.path() / "moved");
  FileWatch watch(files);
  watch.check_all();
  std::filesystem::resize_file(folder.path() / "moved", 10);
  EXPECT_EQ(read_now(files[0].data() + kWatchedSize - 1), std::byte{0});
  EXPECT_THROW(watch.check_quickly(), Error);
  EXPECT_THROW(files[0].require_unchanged(), Error);
}

TEST(FileWatch, SeesAWriteBetweenMappingAndWatching) {
  const TempFolder folder;
  const Path path = folder.write("weights", "old");
  std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(1));
  const std::array files = {Mapping::of_file(path)};
  Descriptor(path, O_WRONLY).write("new");
  EXPECT_THROW(FileWatch(files).check_quickly(), Error);
}

TEST(FileWatchDeathTest, ABusErrorInAnotherMappingStillEndsTheProcess) {
  const TempFolder folder;
  const Mapping ours = Mapping::of_file(folder.write("weights", "x"));
  const Descriptor empty(folder.write("empty", ""), O_RDONLY);
  void* theirs = ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, empty.get(), 0);
  EXPECT_DEATH(read_now(static_cast<const std::byte*>(theirs)), "");
  ::munmap(theirs, 1);
}

}  // namespace
}  // namespace telquel::testing
