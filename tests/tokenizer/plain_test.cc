#include "support/support.h"
#include "tokenizer/tiny_tokenizers.h"

namespace telquel::testing {
namespace {

enum : TokenId { kEnd = 258, kThink, kUser, kSpaces, kTable };

// `marked` has its plain parts between braces.
Ids encode(std::string_view marked) {
  static const auto kTokenizer =
      load_json(byte_level_json(R"({"normalizer": {"type": "NFC"}, "added_tokens": [
    {"id": 258, "content": "<|endoftext|>", "special": true},
    {"id": 259, "content": "<think>", "normalized": false},
    {"id": 260, "content": "<｜User｜>", "normalized": true},
    {"id": 261, "content": "   ", "normalized": true},
    {"id": 262, "content": "<table>", "normalized": false}]})"));
  std::string text;
  std::vector<ByteRange> plain;
  for (const char c : marked) {
    if (c == '{') plain.push_back({text.size(), text.size()});
    if (c == '}') plain.back().end = text.size();
    if (c != '{' && c != '}') text += c;
  }
  return kTokenizer->encode(text, {.plain = plain});
}

// Text with no "ab" in it is its bytes.
Ids around(Ids before, std::string_view text, const Ids& after) {
  for (const char byte : text) before.push_back(static_cast<uint8_t>(byte));
  before.insert(before.end(), after.begin(), after.end());
  return before;
}

TEST(Plain, MarkersStayTextWhetherOrNotTheyAreSpecial) {
  EXPECT_EQ(encode("<|endoftext|>{<|endoftext|>}<|endoftext|>"), around({kEnd}, "<|endoftext|>", {kEnd}));
  EXPECT_EQ(encode("<think>{<think>}<think>"), around({kThink}, "<think>", {kThink}));
  EXPECT_EQ(encode("<think><｜User｜>{<｜User｜>}<｜User｜>"),
            around({kThink, kUser}, "<｜User｜>", {kUser}));
}

TEST(Plain, CannotSupplyAPartOfAMarker) {
  EXPECT_EQ(encode("<|{endoftext}|>"), around({}, "<|endoftext|>", {}));
  EXPECT_EQ(encode("{<th}{ink>}"), around({}, "<think>", {}));
  EXPECT_EQ(encode("<th{}ink>"), Ids{kThink});
}

TEST(Plain, FollowsTextThatNormalisationShortens) {
  EXPECT_EQ(encode("{e\u0301e\u0301<｜User｜>}<｜User｜>"), around({}, "éé<｜User｜>", {kUser}));
}

TEST(Plain, FollowsNormalisationThroughALongConversation) {
  std::string marked;
  Ids expected;
  for (int message = 0; message < 200; ++message) {
    marked += "{e\u0301<｜User｜>e\u0301}<｜User｜>";
    expected = around(expected, "é<｜User｜>é", {kUser});
  }
  EXPECT_EQ(encode(marked), expected);
}

// The last accent joins the letter, across 300 that sort before it.
TEST(Plain, FollowsARuleThatSeesFar) {
  std::string cedillas;
  for (int i = 0; i < 300; ++i) cedillas += "\u0327";
  EXPECT_EQ(encode("a" + cedillas + "{\u0301<｜User｜>}<｜User｜>"),
            around({}, "á" + cedillas + "<｜User｜>", {kUser}));
}

TEST(Plain, ChangesNothingElse) {
  EXPECT_EQ(encode("{   <table>}"), (Ids{kSpaces, kTable}));
  EXPECT_EQ(encode("a{b}"), Ids{256});
}

}  // namespace
}  // namespace telquel::testing
