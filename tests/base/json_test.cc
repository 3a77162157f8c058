#include "base/json/json.h"

#include <nlohmann/json.hpp>

#include "support/support.h"

namespace telquel::testing {
namespace {

TEST(Json, NamesWhatIsWrong) {
  EXPECT_TRUE(fails_with([] { parse_json("{\n\"a\": 1,}", "c.json"); }, {"c.json", "line 2"}));
  EXPECT_TRUE(fails_with([] { parse_json(std::string(100000, '['), "c.json"); }, {"nested"}));
  EXPECT_TRUE(fails_with([] { parse_json("version https://git-lfs.github.com/spec/v1", "c"); }, {"LFS"}));
}

TEST(Json, ReadsPythonsNonFiniteNumbersAsText) {
  EXPECT_EQ(parse_json(R"([-Infinity, NaN, "a\"NaN", -1])", "c").dump(),
            R"(["-Infinity","NaN","a\"NaN",-1])");
}

}  // namespace
}  // namespace telquel::testing
