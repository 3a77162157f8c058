#include "cache/page_files.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>
#include <vector>

#include "support/support.h"

namespace telquel::testing {
namespace {

namespace fs = std::filesystem;

class PageFilesTest : public ::testing::Test {
 protected:
  static constexpr int64_t kEntryBytes = 1000;
  static constexpr int64_t kPageBytes = kEntryBytes - 48;

  static PageKey key(int number) { return {static_cast<unsigned char>(number)}; }

  static void put(PageFiles& files, int number, int64_t seconds) {
    PageEntry entry(kPageBytes);
    std::ranges::fill(entry.page(), static_cast<std::byte>(number));
    files.write(key(number), std::move(entry), seconds * 1'000'000'000);
    files.flush();
  }

  static std::vector<int> held(const PageFiles& files) {
    std::vector<int> numbers;
    const PageEntry entry(kPageBytes);
    for (int number = 0; number < 10; ++number) {
      if (!files.read(key(number), entry)) continue;
      EXPECT_EQ(std::ranges::count(entry.page(), static_cast<std::byte>(number)), kPageBytes);
      numbers.push_back(number);
    }
    return numbers;
  }

  TempFolder folder_;
  Path pages_ = folder_.path() / "telquel-pages";
};

TEST_F(PageFilesTest, TheLeastRecentlyUsedIsEvictedAndNeverForAnOlderOne) {
  PageFiles files(folder_.path(), 3 * kEntryBytes);
  for (const int number : {1, 2, 3}) put(files, number, 10 * number);
  EXPECT_TRUE(files.touch(key(1), 35'000'000'000));
  EXPECT_FALSE(files.touch(key(4), 35'000'000'000));
  put(files, 4, 40);
  EXPECT_EQ(held(files), (std::vector{1, 3, 4}));
  put(files, 5, 5);
  EXPECT_EQ(held(files), (std::vector{1, 3, 4}));

  PageFiles smaller(folder_.path(), 2 * kEntryBytes);
  put(smaller, 6, 60);
  EXPECT_EQ(held(files), (std::vector{4, 6}));
}

TEST_F(PageFilesTest, EvictionRemovesUnfinishedEntriesAndNoOtherFile) {
  PageFiles files(folder_.path(), kEntryBytes);
  put(files, 1, 10);
  const Path entry = *fs::directory_iterator(pages_);
  const Path unfinished = entry.string() + ".0123456789abcdef.partial";
  fs::rename(entry, unfinished);
  const std::vector<Path> others{
      folder_.write("notes.txt", "a"), folder_.write("telquel-pages/notes.partial", "b"),
      folder_.write(entry.string() + ".bak", "c"),
      folder_.write("telquel-pages/" + std::string(64, '0') + "-00000000.page", "d")};
  for (const Path& other : others) fs::last_write_time(other, fs::last_write_time(unfinished));
  fs::create_symlink(others[0], entry);
  for (const int number : {2, 3}) put(files, number, 10 * number);
  EXPECT_FALSE(fs::exists(unfinished));
  EXPECT_TRUE(fs::is_symlink(entry));
  for (const Path& other : others) EXPECT_TRUE(fs::exists(other)) << other;
  EXPECT_EQ(held(files), std::vector{3});
}

TEST_F(PageFilesTest, TwoUsersOfAFolderReadOnlyWholeEntries) {
  const auto use = [&] {
    PageFiles files(folder_.path(), 4 * kEntryBytes);
    for (int round = 1; round <= 100; ++round) {
      put(files, round % 10, round);
      held(files);
    }
    EXPECT_EQ(files.failure(), "");
  };
  std::thread other(use);
  use();
  other.join();
  const std::vector<int> numbers = held(PageFiles(folder_.path(), 0));
  EXPECT_GE(numbers.size(), 1);
  EXPECT_LE(numbers.size(), 5);
}

TEST_F(PageFilesTest, AnEntryThatCannotBeOpenedJustNowIsKept) {
  PageFiles files(folder_.path(), 3 * kEntryBytes);
  put(files, 1, 10);
  const PageEntry entry(kPageBytes);
  rlimit usual{};
  ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{0, usual.rlim_max};
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &none), 0);
  const bool was_read = files.read(key(1), entry);
  ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &usual), 0);
  EXPECT_FALSE(was_read);
  EXPECT_EQ(held(files), std::vector{1});
}

TEST_F(PageFilesTest, FoldersAndFilesArePrivate) {
  const Path folder = folder_.path() / "a/b/";
  PageFiles files(folder, kEntryBytes);
  put(files, 1, 1);
  EXPECT_EQ(fs::status(folder).permissions() & fs::perms::all, fs::perms{0700});
  EXPECT_EQ(fs::status(folder / "telquel-pages").permissions() & fs::perms::all, fs::perms{0700});
  EXPECT_EQ(fs::directory_iterator(folder / "telquel-pages")->status().permissions(), fs::perms{0600});

  for (const Path& path : {folder, folder / "telquel-pages"}) {
    for (const fs::perms mode : {fs::perms{0720}, fs::perms{01777}}) {
      fs::permissions(path, mode);
      EXPECT_TRUE(
          fails_with([&] { return PageFiles(folder, 0); }, {"other users can write to", "chmod go-w"}));
    }
    fs::permissions(path, fs::perms{0755});
  }
  EXPECT_EQ(held(PageFiles(folder, 0)), std::vector{1});
  EXPECT_EQ(fs::status(folder / "telquel-pages").permissions() & fs::perms::all, fs::perms{0700});
}

TEST_F(PageFilesTest, AnotherUsersFolderIsRefusedAndTheirFileIsNotRead) {
  PageFiles files(folder_.path(), kEntryBytes);
  put(files, 1, 1);
  const uid_t other = geteuid() + 1;
  if (chown(fs::directory_iterator(pages_)->path().c_str(), other, -1) != 0)
    GTEST_SKIP() << "only root can give a file away";
  EXPECT_EQ(held(files), std::vector<int>{});
  ASSERT_EQ(chown(folder_.path().c_str(), other, -1), 0);
  EXPECT_TRUE(fails_with([&] { return PageFiles(folder_.path(), 0); }, {"belongs to another user"}));
}

}  // namespace
}  // namespace telquel::testing
