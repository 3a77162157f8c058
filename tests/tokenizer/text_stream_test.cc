#include "tokenizer/streaming/text_stream.h"

#include <algorithm>
#include <array>
#include <random>

#include "base/utf8.h"
#include "support/support.h"
#include "tokenizer/tiny_tokenizers.h"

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

// Parts that merge, markers whole and broken, and characters of every length. Llama 2's layout cannot tell a
// leading space from none, nor ▁ from a space, so the text has neither.
std::string random_text(std::mt19937& random) {
  constexpr std::array kParts = {" ",     "  ", "a", "b", "h", "i", "\r\n", "<s>", "</s", "<|endoftext|>",
                                 "<0x41>"};
  std::string text = ".";
  for (auto left = random() % 40; left > 0; --left) {
    const auto code = static_cast<char32_t>(random() % (0x110000 >> random() % 16));
    const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    if (random() % 2 == 0 || is_surrogate || code == U'▁') {
      text += kParts[random() % kParts.size()];
    } else {
      append_utf8(text, code);
    }
  }
  return text;
}

TEST(Decode, UndoesEncodeOfRandomTextWhereverThePromptEnds) {
  for (const std::string& json : {byte_level_json(), sentencepiece_json()}) {
    const auto tokenizer = load_json(json);
    for (unsigned seed = 0; seed < 500; ++seed) {
      std::mt19937 random(seed);
      const std::string text = random_text(random);
      const Ids ids = tokenizer->encode(text, {.add_special = false});
      ASSERT_EQ(decode(*tokenizer, ids, true), text) << "seed " << seed;

      const Ids plain = tokenizer->encode(text, {.add_special = false, .parse_special = false});
      const auto cut = plain.begin() + static_cast<ptrdiff_t>(random() % plain.size());
      Chunks pieces = chunks(*tokenizer, {}, {plain.begin(), cut});
      pieces.pop_back();  // a character that the prompt begins is the reply's
      std::ranges::copy(chunks(*tokenizer, {plain.begin(), cut}, {cut, plain.end()}),
                        std::back_inserter(pieces));
      std::string joined;
      for (const std::string& piece : pieces) {
        ASSERT_EQ(find_invalid_utf8(piece), std::string::npos) << "seed " << seed;
        joined += piece;
      }
      ASSERT_EQ(joined, text) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace telquel::testing
