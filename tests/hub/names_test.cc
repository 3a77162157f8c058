#include "hub/names.h"

#include <gtest/gtest.h>

namespace telquel::hub {
namespace {

std::string parsed(std::string_view text) {
  const std::optional<ModelName> name = parse_model_name(text);
  return name ? name->repository + " at " + name->revision : "a path";
}

TEST(HubNames, SplitsTheRevisionFromTheRepository) {
  EXPECT_EQ(parsed("gpt2"), "gpt2 at main");
  EXPECT_EQ(parsed("Qwen/Qwen2.5-0.5B_x"), "Qwen/Qwen2.5-0.5B_x at main");
  EXPECT_EQ(parsed("a/b@refs/pr/1"), "a/b at refs/pr/1");
}

TEST(HubNames, TakesEverythingElseForAPath) {
  for (const char* text : {"", ".", "..", "/a", "a/", "./a", "a/b/c", "a--b/c", "a/b..c", "-a", "a b", "é",
                           "a\\b", "a/b.safetensors", "model.bin", "a/b@", "@main", "a/b@../x", "a/b@/x"}) {
    EXPECT_EQ(parsed(text), "a path") << text;
  }
}

TEST(HubNames, SafeNamesStayInsideTheirFolder) {
  for (const char* name : {"a", "a/b.json", ".gitattributes", "a..b", "é x"})
    EXPECT_TRUE(is_safe_file_name(name)) << name;
  for (const char* name : {"", ".", "..", "/a", "a/", "a//b", "a/../b", "a/..", "..\\a", "a\nb", "\xFF"}) {
    EXPECT_FALSE(is_safe_file_name(name)) << name;
  }
  EXPECT_FALSE(is_safe_file_name(std::string_view("..\0a", 4)));
}

}  // namespace
}  // namespace telquel::hub
