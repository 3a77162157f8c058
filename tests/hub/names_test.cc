#include "hub/names.h"

#include <gtest/gtest.h>

namespace telquel::hub {
namespace {

std::string parsed(std::string_view text) {
  const std::optional<ModelName> name = parse_model_name(text);
  if (!name) return "a path";
  return name->repository + (name->tag.empty() ? "" : " in " + name->tag) + " at " + name->revision;
}

TEST(HubNames, SplitsTheRevisionFromTheRepository) {
  EXPECT_EQ(parsed("gpt2"), "gpt2 at main");
  EXPECT_EQ(parsed("Qwen/Qwen2.5-0.5B_x"), "Qwen/Qwen2.5-0.5B_x at main");
  EXPECT_EQ(parsed("a/b@refs/pr/1"), "a/b at refs/pr/1");
}

TEST(HubNames, TakesAHostAndATagAsOllamaWritesThem) {
  EXPECT_EQ(parsed("a/b:Q4_K_M"), "a/b in Q4_K_M at main");
  EXPECT_EQ(parsed("hf.co/a/b"), "a/b at main");
  EXPECT_EQ(parsed("huggingface.co/a/b.gguf:q8_0@dev"), "a/b.gguf in q8_0 at dev");
  EXPECT_EQ(parsed("https://huggingface.co/a/b:big/c.gguf"), "a/b in big/c.gguf at main");
  for (const char* text : {"a/b:", "llama3:8b", "hf.co/a", "hf.co/a/b/c", "a/b:../c.gguf", "example.org/a/b"})
    EXPECT_EQ(parsed(text), "a path") << text;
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
