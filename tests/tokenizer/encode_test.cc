#include <random>

#include "support/support.h"
#include "tokenizer/models/merge_table.h"
#include "tokenizer/tiny_tokenizers.h"

namespace telquel::testing {
namespace {

TEST(Encode, MergesWithinWords) {
  EXPECT_EQ(load_json(byte_level_json())->encode("ab ab,é", {}), (Ids{256, 257, ',', 0xC3, 0xA9}));
}

TEST(Encode, FallsBackToBytesOrElseTheUnknownToken) {
  const auto ids = [](std::string_view patch) {
    return load_json(sentencepiece_json(patch))->encode("hiéx", {});
  };
  EXPECT_EQ(ids("{}"), (Ids{1, 7, 9 + 0xC3, 9 + 0xA9, 9 + 'x'}));
  EXPECT_EQ(ids(R"({"model": {"byte_fallback": false}})"), (Ids{1, 7, 0, 0}));
  EXPECT_EQ(ids(R"({"model": {"byte_fallback": false, "fuse_unk": true}})"), (Ids{1, 7, 0}));
  EXPECT_TRUE(
      fails_with([&] { ids(R"({"model": {"byte_fallback": false, "unk_token": "?"}})"); }, {"'é'", "'?'"}));
}

// Each outcome is that of the `tokenizers` package.
TEST(Encode, AUnigramModelHasAnUnknownTokenOnlyByItsId) {
  const auto load = [](const std::string& option) {
    return load_json(R"({"model": {"type": "Unigram", )" + option +
                     R"("vocab": [["<unk>", 0], ["a", -1], ["<0x7A>", 0]]}})");
  };
  EXPECT_EQ(load(R"("unk_id": 0,)")->encode("az", {}), (Ids{1, 0}));
  for (const char* option : {"", R"("unk_id": null,)", R"("byte_fallback": true,)"}) {
    EXPECT_EQ(load(option)->encode("aa", {}), (Ids{1, 1}));
    EXPECT_TRUE(fails_with([&] { load(option)->encode("az", {}); }, {"'z'", "vocabulary lacks"}));
  }
  for (const char* option : {R"("unk_id": 3,)", R"("unk_id": -1,)", R"("unk_id": "0",)"})
    EXPECT_TRUE(fails_with([&] { load(option); }, {"model.unk_id"}));
}

TEST(Encode, IgnoreMergesTakesAWholeWord) {
  EXPECT_EQ(load_json(byte_level_json(R"({"model": {"merges": []}})"))->encode("ab", {}), (Ids{'a', 'b'}));
  EXPECT_EQ(
      load_json(byte_level_json(R"({"model": {"merges": [], "ignore_merges": true}})"))->encode("ab", {}),
      Ids{256});
}

TEST(Encode, GivesOneBosToARawPromptAndToARenderedTemplate) {
  const auto tokenizer = load_json(sentencepiece_json());
  EXPECT_EQ(tokenizer->encode("hi", {}), (Ids{1, 7}));
  EXPECT_EQ(tokenizer->encode("<s>hi", {.add_special = false}), (Ids{1, 6}));
  EXPECT_EQ(tokenizer->encode("", {}), Ids{1});
}

TEST(Encode, MarkerTextCanStayText) {
  const auto tokenizer = load_json(sentencepiece_json());
  EXPECT_EQ(tokenizer->encode("hi</s>", {}), (Ids{1, 7, 2}));
  EXPECT_EQ(tokenizer->encode("hi</s>", {.parse_special = false}),
            (Ids{1, 7, 9 + '<', 9 + '/', 9 + 's', 9 + '>'}));
}

TEST(Encode, NamesTheOffsetOfInvalidUtf8) {
  const auto tokenizer = load_json(byte_level_json());
  EXPECT_TRUE(fails_with([&] { tokenizer->encode("é\xFF", {}); }, {"UTF-8", "offset 2", "0xFF"}));
  EXPECT_TRUE(fails_with([&] { tokenizer->encode("abc\xE2\x82", {}); }, {"offset 3"}));
}

TEST(Encode, TakesHugeRuns) {
  const auto tokenizer = load_json(byte_level_json(R"({"added_tokens": null, "model": {
    "vocab": {"qq": 258, "ĠĠ": 259, "ĊĊ": 260, "..": 261}, "merges": ["q q", "Ġ Ġ", "Ċ Ċ", ". ."]}})"));
  TokenId pair = 258;
  for (const char c : {'q', ' ', '\n', '.'}) {
    EXPECT_EQ(tokenizer->encode(std::string(200'000, c), {}), Ids(100'000, pair++));
  }
}

void merge_one_pair_at_a_time(Ids& ids, const MergeTable& table) {
  while (true) {
    std::optional<Merge> best;
    auto place = ids.end();
    for (auto at = ids.begin(); at + 1 != ids.end(); ++at) {
      const std::optional<Merge> merge = table(at[0], at[1]);
      if (!merge || (best && best->rank <= merge->rank)) continue;
      best = merge;
      place = at;
    }
    if (!best) return;
    *ids.erase(place) = best->result;
  }
}

TEST(Merger, EqualsTheDefinition) {
  Merger merger;
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](unsigned limit) { return static_cast<TokenId>(random() % limit); };
    MergeTable table(20);
    for (int i = 0; i < 20; ++i) table.add(below(6), below(6), below(7));
    Ids ids(1 + below(30));
    for (TokenId& id : ids) id = below(3);
    Ids expected = ids;
    merge_one_pair_at_a_time(expected, table);
    merger.run(ids, 0, table);
    ASSERT_EQ(ids, expected) << "seed " << seed;
  }
}

}  // namespace
}  // namespace telquel::testing
