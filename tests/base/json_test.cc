#include "base/json/json.h"

#include <cmath>

#include "base/json/cursor.h"
#include "support/support.h"

namespace telquel::testing {
namespace {

TEST(Json, NamesWhatIsWrong) {
  EXPECT_TRUE(fails_with([] { parse_json_file("{\n\"a\": 1,}", "c.json"); }, {"c.json", "line 2"}));
  EXPECT_TRUE(fails_with([] { parse_json_file(std::string(100000, '['), "c.json"); }, {"c.json is nested"}));
  EXPECT_TRUE(
      fails_with([] { parse_json_file("version https://git-lfs.github.com/spec/v1", "c"); }, {"LFS"}));
  EXPECT_FALSE(Json::try_parse("{} {}"));
}

TEST(Json, ReadsPythonsNonFiniteNumbersAsTextInFilesOnly) {
  EXPECT_EQ(parse_json_file(R"([-Infinity, NaN, "a\"NaN", -1])", "c").dump(),
            R"(["-Infinity", "NaN", "a\"NaN", -1])");
  EXPECT_FALSE(Json::try_parse("[NaN]"));
}

// The expected text is Python's.
TEST(Json, WritesAsPythonDoes) {
  EXPECT_EQ(
      Json::parse(R"({"z":"\u00e9<&\/\u001f\n","a":[1E2,1e-5,1e16,18446744073709551616,{},[]],"z":0})", "")
          .dump(),
      R"({"z": 0, "a": [100.0, 1e-05, 1e+16, 18446744073709551616, {}, []]})");
  EXPECT_EQ(Json::parse(R"("\u00e9<&\/\u001f\n\"")", "").dump(), R"("é<&/\u001f\n\"")");
  EXPECT_EQ(Json::object({{"é😀", Json::array({1, true, Json::array()})}}).dump(Json::kIndented),
            "{\n  \"\\u00e9\\ud83d\\ude00\": [\n    1,\n    true,\n    []\n  ]\n}");
}

TEST(Json, CompactOutputIsOneLineOfValidJsonWhateverTheText) {
  const Json list = Json::array({"\"\\\r\xff\u2028é", -INFINITY, -2.0, nullptr});
  const std::string expected = "{\"a\\n\":[\"\\\"\\\\\\r\uFFFD\\u2028é\",null,-2.0,null]}";
  EXPECT_EQ(Json::object({{"a\n", list}}).dump(Json::kCompact), expected);
  EXPECT_EQ(Json::object({{"a\n", Json::written_array(list.items, std::identity())}}).dump(Json::kCompact),
            expected);
}

// In quadratic time this would take minutes.
TEST(Json, FindsEachOfManyKeysInACopy) {
  constexpr size_t kCount = 200'000;
  std::string text = R"({"0": "replaced")";
  for (size_t i = kCount; i-- > 0;) text += ", \"" + std::to_string(i) + "\": " + std::to_string(i);
  const Json parsed = Json::parse(text + "}", "");
  Json copy = parsed;
  copy.set("new", 1);
  EXPECT_EQ(copy.keys.size(), kCount + 1);
  EXPECT_FALSE(parsed.contains("new"));
  for (size_t i = 0; i < kCount; ++i) ASSERT_EQ(copy[std::to_string(i)].as<size_t>(), i);
}

TEST(JsonCursor, NamesThePath) {
  const Json json = Json::parse(R"({"a": [{"b\n": 1}]})", "");
  const JsonCursor file = JsonCursor::in_file(json, "c.json");
  EXPECT_TRUE(fails_with([&] { file["a"].item(0)["b\n"].text(); }, {"c.json: a[0].b\\", "must be a string"}));
  EXPECT_FALSE(file["absent"]["inner"]);
  EXPECT_TRUE(fails_with([&] { JsonCursor(json, "")["absent"]["inner"]; }, {"absent is missing"}));
}

}  // namespace
}  // namespace telquel::testing
