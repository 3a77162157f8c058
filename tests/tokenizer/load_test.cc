#include "support/support.h"
#include "tokenizer/tiny_tokenizers.h"

namespace telquel::testing {
namespace {

class Load : public ::testing::Test {
 protected:
  std::unique_ptr<Tokenizer> load(const Path& name = "") {
    const auto log = [&](LogLevel, std::string_view message) { warnings_ += message; };
    return load_tokenizer(folder_.path() / name, {.log = log});
  }

  void write_vocab_and_merges(std::string_view config) {
    folder_.write("vocab.json", R"({"1": 0, "2": 1, "12": 2, "Ġ": 3, "<|endoftext|>": 4})");
    folder_.write("merges.txt", "\xEF\xBB\xBF#version: 0.2\r\n1 2\r\n");
    folder_.write("tokenizer_config.json", config);
  }

  TempFolder folder_;
  std::string warnings_;
};

TEST_F(Load, AFolderWithoutATokenizerGivesNull) {
  EXPECT_EQ(load(), nullptr);
  EXPECT_EQ(warnings_, "");
  EXPECT_TRUE(fails_with([&] { load("absent.json"); }, {"absent.json"}));
}

TEST_F(Load, OtherFormatsAreNamed) {
  folder_.write("vocab.txt", "[PAD]\n");
  EXPECT_EQ(load(), nullptr);
  EXPECT_NE(warnings_.find("vocab.txt is not a supported"), std::string::npos);
  EXPECT_TRUE(fails_with([&] { load("vocab.txt"); }, {"vocab.txt", "use a tokenizer.json"}));
  folder_.write("tokenizer.model", "\x0A\x0E");
  EXPECT_TRUE(fails_with([&] { load(); }, {"tokenizer.model", "not a SentencePiece model"}));
}

TEST_F(Load, DescribesItsIds) {
  const auto tokenizer = load_json(sentencepiece_json(R"({"model": {"vocab": {"far": 300}}})"));
  EXPECT_EQ(tokenizer->size(), 301);
  EXPECT_TRUE(tokenizer->contains(300));
  for (const TokenId id : {-1, 299, 301}) {
    EXPECT_FALSE(tokenizer->contains(id));
    EXPECT_EQ(tokenizer->bytes(id, false), "");
  }
  EXPECT_TRUE(tokenizer->is_special(2));
  EXPECT_FALSE(tokenizer->is_special(3));
  EXPECT_EQ(tokenizer->find("▁hi"), 7);
  EXPECT_EQ(tokenizer->find("ho"), std::nullopt);
}

TEST_F(Load, TheConfigNamesTokensButTokenizerJsonDecidesWhatIsAdded) {
  folder_.write("tokenizer.json", sentencepiece_json());
  folder_.write("tokenizer_config.json", R"({
    "bos_token": "<s>", "eos_token": {"content": "</s>"}, "add_bos_token": false, "add_eos_token": true,
    "model_max_length": 1000000000000000019884624838656,
    "added_tokens_decoder": {"265": {"content": "<tool>", "special": true}}})");
  const auto tokenizer = load();
  EXPECT_EQ(tokenizer->bos(), 1);
  EXPECT_EQ(tokenizer->eos(), 2);
  EXPECT_EQ(tokenizer->encode("hi<tool>", {}), (Ids{1, 7, 265}));
  EXPECT_EQ(warnings_, "");
}

TEST_F(Load, WarnsOfAnAddedTokenThatCannotHaveItsId) {
  folder_.write("tokenizer.json", byte_level_json(R"({"added_tokens": [{"id": 900, "content": "<x>"}]})"));
  EXPECT_EQ(load()->find("<x>"), 258);
  EXPECT_NE(warnings_.find("'<x>' is listed with the id 900"), std::string::npos);
}

TEST_F(Load, VocabAndMergesFollowTheirClass) {
  write_vocab_and_merges(R"({"tokenizer_class": "GPT2TokenizerFast"})");
  EXPECT_EQ(load()->encode("12<|endoftext|>", {}), (Ids{2, 4}));
  EXPECT_EQ(load("vocab.json")->bos(), 4);
  write_vocab_and_merges(
      R"({"tokenizer_class": "GPT2Tokenizer", "add_bos_token": true, "add_prefix_space": true})");
  EXPECT_EQ(load()->encode("12", {}), (Ids{4, 3, 2}));
  write_vocab_and_merges(R"({"tokenizer_class": "Qwen2Tokenizer"})");
  EXPECT_EQ(load()->encode("12", {}), (Ids{0, 1}));
  EXPECT_EQ(load()->bos(), std::nullopt);
  write_vocab_and_merges(R"({"tokenizer_class": "CLIPTokenizer"})");
  EXPECT_TRUE(fails_with([&] { load(); }, {"'CLIPTokenizer'", "not supported"}));
}

TEST_F(Load, VocabAndMergesTakeTheOlderSideFiles) {
  write_vocab_and_merges("{}");
  folder_.write("config.json", R"({"model_type": "gpt2"})");
  folder_.write("added_tokens.json", R"({"<a>": 6, "<b>": 5})");
  folder_.write("special_tokens_map.json", R"({"eos_token": "<a>"})");
  const auto tokenizer = load();
  EXPECT_EQ(tokenizer->encode("<a><b>", {}), (Ids{6, 5}));
  EXPECT_EQ(tokenizer->eos(), 6);
  EXPECT_TRUE(tokenizer->is_special(6));
  EXPECT_FALSE(tokenizer->is_special(5));
  EXPECT_EQ(warnings_, "");
}

TEST_F(Load, HalfOfThePairIsAnError) {
  write_vocab_and_merges("{}");
  folder_.write("merges.txt", "");
  EXPECT_TRUE(fails_with([&] { load(); }, {"merges.txt is empty"}));
  std::filesystem::remove(folder_.path() / "merges.txt");
  EXPECT_TRUE(fails_with([&] { load(); }, {"merges.txt"}));
}

TEST_F(Load, NamesTheCauseInADamagedFile) {
  EXPECT_TRUE(
      fails_with([] { load_json(byte_level_json().substr(0, 500)); }, {"tokenizer.json", "not valid JSON"}));
  EXPECT_TRUE(fails_with([] { load_json(""); }, {"not valid JSON"}));
  EXPECT_TRUE(fails_with([] { load_json("[]"); }, {"not a tokenizer.json"}));
  EXPECT_TRUE(
      fails_with([] { load_json("version https://git-lfs.github.com/spec/v1\n"); }, {"git lfs pull"}));
}

TEST_F(Load, NamesWhatItRefuses) {
  const std::vector<std::pair<std::string_view, std::string_view>> cases = {
      {R"({"model": {"type": "Unigram"}})", "model: the type 'Unigram' is not supported"},
      {R"({"model": {"max_input_chars_per_word": 100}})", "'WordPiece'"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": {"vocab": {"x": -1}}})", "the id of 'x'"},
      {R"({"model": {"vocab": {"x": 4000000000}}})", "the id of 'x'"},
      {R"({"model": {"vocab": {"xy": 0}}})", "listed twice"},
      {R"({"model": {"merges": ["x y"]}})", "needs the token 'xy'"},
      {R"({"model": {"merges": ["a b c"]}})", "the merge 'a b c'"},
      {R"({"model": {"merges": [["a"]]}})", "a pair of strings"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Precompiled"}]}})",
       "normalizer.normalizers[1]: the type 'Precompiled' is not supported"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": "("}}})",
       "normalizer.pattern: the pattern '('"},
      {R"({"normalizer": 3})", "normalizer must be an object"},
      {R"({"pre_tokenizer": {"type": "UnicodeScripts"}})", "pre_tokenizer: the type 'UnicodeScripts'"},
      {R"({"pre_tokenizer": {"use_regex": "yes"}})", "pre_tokenizer.use_regex must be true or false"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": ""}})", "replacement must be one character"},
      {R"({"post_processor": {"type": "Other"}})", "post_processor: the type 'Other'"},
      {R"({"post_processor": {"type": "RobertaProcessing", "cls": ["a", 999], "sep": ["b", 0]}})",
       "ids that the vocabulary has"},
      {R"({"decoder": {"type": "WordPiece"}})", "decoder: the type 'WordPiece'"},
      {R"({"added_tokens": [{"id": 258}]})", "added_tokens[0].content must be a string"},
  };
  for (const auto& refusal : cases) {
    EXPECT_TRUE(
        fails_with([&] { load_json(byte_level_json(refusal.first)); }, {"tokenizer.json", refusal.second}));
  }
}

}  // namespace
}  // namespace telquel::testing
