#include "text/tokenizer.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/optional_file.h"
#include "text/bpe_files.h"
#include "text/bpe_tokenizer.h"
#include "text/character_file.h"
#include "text/sentencepiece.h"
#include "text/tekken.h"

namespace telquel {
namespace {

constexpr std::string_view kSupported =
    "use a tokenizer.json, a tekken.json, a tokenizer.model, or a vocab.json with its merges.txt";
constexpr std::string_view kWordPieceFile = "vocab.txt";
constexpr std::array kSentencePieceFiles = {"tokenizer.model", "spiece.model"};

// What the classes of transformers build around a vocab.json, in the terms of tokenizer.json.
constexpr std::string_view kGpt2Pipeline = R"({
  "pre_tokenizer": {"type": "ByteLevel"},
  "decoder": {"type": "ByteLevel"}})";
constexpr std::string_view kQwen2Pipeline = R"({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated"},
    {"type": "ByteLevel", "use_regex": false}]},
  "decoder": {"type": "ByteLevel"}})";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

// And what nanoGPT does with a meta.pkl.
constexpr std::string_view kCharacterPipeline = R"({
  "pre_tokenizer": {"type": "FixedLength", "length": 1},
  "model": {"type": "WordLevel"},
  "decoder": {"type": "Fuse"}})";

// These classes name a token that their files often leave out.
void apply_class_defaults(TokenizerConfig& config, const Vocabulary& vocabulary) {
  const std::string end_of_text = "<|endoftext|>";
  const bool gpt2 = config.tokenizer_class == "GPT2Tokenizer";
  const bool qwen2 = config.tokenizer_class == "Qwen2Tokenizer";
  if (!(gpt2 || qwen2) || config.eos || !vocabulary.find(end_of_text)) return;
  config.eos = end_of_text;
  config.named_tokens.push_back({.content = end_of_text, .special = true});
  if (gpt2 && !config.bos) config.bos = end_of_text;
}

// transformers once converted Tekken vocabularies with Llama 3's pattern, which starts with contractions.
bool is_misconverted_tekken(const TokenizerJson& file) {
  const Vocabulary& vocabulary = file.tables.vocabulary;
  return vocabulary.find("[INST]") == 3 && vocabulary.find("<SPECIAL_999>") == 999 &&
         file.pipeline.find("(?i:'s|'t|") != std::string::npos;
}

std::unique_ptr<Tokenizer> load_tokenizer_json(const Path& path, const Reporter& reporter) {
  TokenizerJson file = read_tokenizer_json(path);
  if (is_misconverted_tekken(file)) {
    log_warning(reporter, fmt::format("{} has Mistral's vocabulary but not Mistral's split pattern, so some "
                                      "text gets the wrong ids; use the model's tekken.json",
                                      path.string()));
  }
  // Under another name, the file need not belong with those beside it.
  TokenizerConfig config;
  if (path.filename() == "tokenizer.json") config = read_tokenizer_config(path.parent_path());
  apply_class_defaults(config, file.tables.vocabulary);
  config.add_bos = config.add_eos = false;  // transformers leaves them to the post-processor
  const Json pipeline = parse_json(file.pipeline, path.string());
  return make_bpe_tokenizer(std::move(file.tables), {pipeline, path.string()}, config, reporter);
}

Json class_pipeline(const TokenizerConfig& config, const Path& vocab) {
  const std::string& name = config.tokenizer_class;
  if (name == "GPT2Tokenizer") {
    Json pipeline = parse_json(kGpt2Pipeline, name);
    pipeline["pre_tokenizer"]["add_prefix_space"] = config.add_prefix_space;
    return pipeline;
  }
  if (name == "Qwen2Tokenizer") {
    Json pipeline = parse_json(kQwen2Pipeline, name);
    Json& steps = pipeline["pre_tokenizer"]["pretokenizers"];
    steps[0]["pattern"]["Regex"] = kQwen2Words;
    steps[1]["add_prefix_space"] = config.add_prefix_space;
    return pipeline;
  }
  fail(ErrorCode::kUnsupported, "{}: the tokenizer_class {} is not supported without a tokenizer.json",
       vocab.string(), quote(name));
}

std::unique_ptr<Tokenizer> load_vocab_and_merges(const Path& folder, const Reporter& reporter) {
  const Path vocab = folder / "vocab.json";
  const Path merges = folder / "merges.txt";
  for (const Path& file : {vocab, merges}) {
    if (!is_provided(file))
      fail(ErrorCode::kNotFound, "cannot open {}: there is no such file", file.string());
  }
  TokenizerConfig config = read_tokenizer_config(folder);
  if (config.tokenizer_class.empty()) {
    log_warning(reporter,
                fmt::format("no tokenizer_class is given for {}; taking it for GPT-2's", vocab.string()));
    config.tokenizer_class = "GPT2Tokenizer";
  }
  const Json pipeline = class_pipeline(config, vocab);
  BpeTables tables = read_vocab_and_merges(vocab, merges);
  apply_class_defaults(config, tables.vocabulary);
  return make_bpe_tokenizer(std::move(tables), {pipeline, vocab.string()}, config, reporter);
}

std::unique_ptr<Tokenizer> load_characters(const Path& path, const Reporter& reporter) {
  const Json pipeline = parse_json(kCharacterPipeline, path.string());
  return make_bpe_tokenizer({read_character_file(path), MergeTable(0)}, {pipeline, path.string()}, {},
                            reporter);
}

// Under another name, the file need not belong with those beside it.
std::unique_ptr<Tokenizer> load_pieces(const Path& path) {
  const bool is_usual = std::ranges::count(kSentencePieceFiles, path.filename()) > 0;
  return load_sentencepiece(path, is_usual ? read_tokenizer_config(path.parent_path()) : TokenizerConfig());
}

std::unique_ptr<Tokenizer> load_folder(const Path& folder, const Reporter& reporter) {
  if (is_provided(folder / "tekken.json")) return load_tekken(folder / "tekken.json", reporter);
  if (is_provided(folder / "tokenizer.json")) return load_tokenizer_json(folder / "tokenizer.json", reporter);
  const bool has_vocab = is_provided(folder / "vocab.json");
  const bool has_merges = is_provided(folder / "merges.txt");
  if (has_vocab && has_merges) return load_vocab_and_merges(folder, reporter);
  for (const char* name : kSentencePieceFiles) {
    if (is_provided(folder / name)) return load_pieces(folder / name);
  }
  if (is_provided(folder / "meta.pkl")) return load_characters(folder / "meta.pkl", reporter);
  if (has_vocab || has_merges) return load_vocab_and_merges(folder, reporter);  // which names the other
  if (const Path other = folder / kWordPieceFile; is_file(other))
    log_warning(reporter, fmt::format("{} is not a supported tokenizer; {}", other.string(), kSupported));
  return nullptr;
}

std::unique_ptr<Tokenizer> load_file(const Path& path, const Reporter& reporter) {
  const Path name = path.filename();
  if (name.extension() == ".json" && name.string().find("tekken") != std::string::npos)
    return load_tekken(path, reporter);
  if (name == "vocab.json" || name == "merges.txt")
    return load_vocab_and_merges(path.parent_path(), reporter);
  if (name.extension() == ".pkl") return load_characters(path, reporter);
  if (name.extension() == ".model" || (name.stem().extension() == ".model" && name.extension() != ".json"))
    return load_pieces(path);  // or .model.v3
  if (is_file(path) && name == kWordPieceFile) {
    fail(ErrorCode::kUnsupported, "{} is not a supported tokenizer; {}", path.string(), kSupported);
  }
  return load_tokenizer_json(path, reporter);
}

}  // namespace

std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const Reporter& reporter) {
  std::unique_ptr<Tokenizer> tokenizer =
      is_folder(path) ? load_folder(path, reporter) : load_file(path, reporter);
  if (tokenizer)
    tokenizer->folder_ =
        is_folder(path) ? std::filesystem::absolute(path) : std::filesystem::absolute(path).parent_path();
  return tokenizer;
}

}  // namespace telquel
