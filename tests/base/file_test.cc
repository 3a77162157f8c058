#include "base/os/file.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

using namespace std::string_view_literals;

TEST(TextFile, ReadsEachEncodingAlike) {
  const TempFolder folder;
  for (const std::string_view bytes : {"é🦀"sv, "\xEF\xBB\xBFé🦀"sv, "\xFF\xFE\xE9\x00\x3E\xD8\x80\xDD"sv,
                                       "\xFE\xFF\x00\xE9\xD8\x3E\xDD\x80"sv}) {
    EXPECT_EQ(read_text_file(folder.write("text", bytes)), "é🦀");
  }
  EXPECT_TRUE(fails_with([&] { read_text_file(folder.write("odd", "\xFF\xFEx")); }, {"odd", "UTF-16"}));
  EXPECT_TRUE(fails_with([&] { read_file(folder.write("big", "12345"), 4); }, {"big", "limit"}));
  EXPECT_TRUE(fails_with([&] { read_file(folder.path() / "absent"); }, {"absent", "No such file"}));
}

TEST(OutputFile, KeepsTheOldFileUntilCommitted) {
  const TempFolder folder;
  const Path path = folder.write("out", "old");
  {
    OutputFile abandoned(path);
    abandoned.write("half");
  }
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  write_file(path, "new");
  EXPECT_EQ(read_file(path), "new");
  EXPECT_TRUE(fails_with([] { write_file("/dev/full", "x"); }, {"/dev/full", "No space"}));
}

}  // namespace
}  // namespace telquel::testing
