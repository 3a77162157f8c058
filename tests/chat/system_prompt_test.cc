#include "chat/system_prompt.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

TEST(SystemPrompt, FillsInTheDates) {
  const TempFolder folder;
  const auto read = [&] {
    return with_dates(read_system_prompt(folder.path()), std::chrono::year(2028) / 3 / 1);
  };
  EXPECT_EQ(read(), "");
  folder.write("CHAT_SYSTEM_PROMPT.txt", "\xEF\xBB\xBF {today}\r\n{yesterday} {other} {today}\r\n\r\n");
  EXPECT_EQ(read(), "2028-03-01\n2028-02-29 {other} 2028-03-01");
  folder.write("CHAT_SYSTEM_PROMPT.txt", "caf\xE9");
  EXPECT_TRUE(fails_with(read, {"CHAT_SYSTEM_PROMPT.txt", "not UTF-8", "0xE9"}));
}

}  // namespace
}  // namespace telquel::testing
