#include "base/json/json_value.h"

#include "support/support.h"

namespace telquel::testing {
namespace {

// The expected text is Python's.
TEST(JsonValue, WritesAsPythonDoes) {
  EXPECT_EQ(JsonValue::parse(
                R"({"z":"\u00e9<&\/\u001f\n","a":[1E2,1e-5,1e16,18446744073709551616,{},[]],"z":0})", "")
                .dump(),
            R"({"z": 0, "a": [100.0, 1e-05, 1e+16, 18446744073709551616, {}, []]})");
  EXPECT_EQ(JsonValue::parse(R"("\u00e9<&\/\u001f\n\"")", "").dump(), R"("é<&/\u001f\n\"")");
}

TEST(JsonValue, TakesManyKeysButNotManyLevels) {
  constexpr size_t kCount = 200'000;
  std::string json = R"({"first": 0)";
  for (size_t i = 1; i < kCount; ++i) json += ", \"" + std::to_string(i) + "\": 0";
  EXPECT_EQ(JsonValue::parse(json + "}", "").keys.size(), kCount);
  EXPECT_TRUE(fails_with([] { JsonValue::parse(std::string(kCount, '['), "deep"); }, {"deep is nested"}));
  EXPECT_FALSE(JsonValue::try_parse("{} {}"));
}

}  // namespace
}  // namespace telquel::testing
