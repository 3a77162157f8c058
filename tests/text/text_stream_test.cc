#include "text/text_stream.h"

#include "support/support.h"
#include "text/tiny_tokenizers.h"

namespace telquel::testing {
namespace {

using Chunks = std::vector<std::string>;

// A chunk for each id, then finish()'s.
Chunks chunks(const Tokenizer& tokenizer, const Ids& context, const Ids& ids) {
  TextStream stream(tokenizer, context);
  Chunks result;
  for (const TokenId id : ids) result.push_back(stream.push(id));
  result.push_back(stream.finish());
  return result;
}

TEST(TextStream, NeverSplitsACharacter) {
  const Chunks crab = {"", "", "", "🦀", ""};
  EXPECT_EQ(chunks(*load_json(byte_level_json()), {}, {0xF0, 0x9F, 0xA6, 0x80}), crab);
  EXPECT_EQ(chunks(*load_json(sentencepiece_json()), {}, {9 + 0xF0, 9 + 0x9F, 9 + 0xA6, 9 + 0x80}), crab);
}

TEST(TextStream, ReplacesInvalidBytes) {
  const auto tokenizer = load_json(byte_level_json());
  EXPECT_EQ(chunks(*tokenizer, {}, {0xFF, 'a'}), (Chunks{"\uFFFD", "a", ""}));
  EXPECT_EQ(chunks(*tokenizer, {}, {0xE2, 0x82}), (Chunks{"", "", "\uFFFD"}));
  EXPECT_EQ(chunks(*tokenizer, {}, {0xE2, 0x82, 'a'}), (Chunks{"", "", "\uFFFDa", ""}));
  EXPECT_EQ(chunks(*tokenizer, {}, {0xED, 0xA0}), (Chunks{"", "\uFFFD\uFFFD", ""}));  // a surrogate
  EXPECT_EQ(tokenizer->bytes(0xFF, false), "\xFF");
}

TEST(TextStream, CompletesACharacterThatThePromptBegan) {
  EXPECT_EQ(chunks(*load_json(byte_level_json()), {'a', 0xE2, 0x82}, {0xAC}), (Chunks{"€", ""}));
}

TEST(TextStream, StripsASpaceOnlyAtTheTrueStart) {
  const auto tokenizer = load_json(sentencepiece_json());
  EXPECT_EQ(chunks(*tokenizer, {}, {7, 7}), (Chunks{"hi", " hi", ""}));
  EXPECT_EQ(chunks(*tokenizer, {1}, {7}), (Chunks{"hi", ""}));
  EXPECT_EQ(chunks(*tokenizer, {1, 7}, {7}), (Chunks{" hi", ""}));
  EXPECT_EQ(chunks(*tokenizer, {1, 3}, {7}), (Chunks{" hi", ""}));
}

TEST(TextStream, GivesNoTextForAnIdThatTheTokenizerLacks) {
  EXPECT_EQ(chunks(*load_json(sentencepiece_json()), {-1}, {9999, 7}), (Chunks{"", "hi", ""}));
}

// The expected texts in these tests are those of the `tokenizers` package.
TEST(Decode, KeepsSpecialTokensOnRequest) {
  const auto tokenizer = load_json(sentencepiece_json());
  EXPECT_EQ(decode(*tokenizer, Ids{1, 7, 2}, true), "<s> hi</s>");
  EXPECT_EQ(decode(*tokenizer, Ids{1, 7, 2}, false), "hi");
}

TEST(Decode, FollowsTheDecoder) {
  const auto through = [](std::string_view patch) {
    return decode(*load_json(sentencepiece_json(patch)), Ids{8, 6, 7, 9 + 'A'}, false);
  };
  EXPECT_EQ(through("{}"), " hi hiA");
  EXPECT_EQ(through(R"({"decoder": null})"), "▁▁ hi ▁hi <0x41>");
  EXPECT_EQ(through(R"({"decoder": {"type": "Metaspace", "replacement": "▁"}})"), "hi hi<0x41>");
  EXPECT_EQ(through(R"({"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never"}})"),
            "  hi hi<0x41>");
  EXPECT_EQ(through(R"({"decoder": {"type": "Strip", "content": "▁", "start": 1, "stop": 0}})"),
            "▁hihi<0x41>");
}

TEST(Decode, UndoesEncode) {
  using std::string_view_literals::operator""sv;
  const std::string_view text = "hi ab\0\r\n\t café 你好 🦀\u00AD\x7F "sv;
  for (const std::string& json :
       {byte_level_json(R"({"added_tokens": [{"content": "café"}]})"), sentencepiece_json()}) {
    const auto tokenizer = load_json(json);
    EXPECT_EQ(decode(*tokenizer, tokenizer->encode(text, {}), false), text);
  }
}

}  // namespace
}  // namespace telquel::testing
