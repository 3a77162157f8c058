#include "base/os/file.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

using namespace std::string_view_literals;

TEST(TextFile, IsUtf8WithOrWithoutAMark) {
  const TempFolder folder;
  for (const std::string_view bytes : {"é🦀"sv, "\xEF\xBB\xBFé🦀"sv})
    EXPECT_EQ(read_text_file(folder.write("text", bytes)), "é🦀");
  EXPECT_TRUE(fails_with([&] { read_text_file(folder.write("wide", "\xFF\xFEx\0"sv)); },
                         {"wide is not UTF-8", "line 1", "0xFF", "save it as UTF-8"}));
  EXPECT_TRUE(
      fails_with([&] { read_text_file(folder.write("torn", "a\n\0"sv)); }, {"torn", "line 2", "0x00"}));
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
