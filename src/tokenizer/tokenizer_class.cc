#include "tokenizer/tokenizer_class.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "tokenizer/pipeline/spec.h"
#include "tokenizer/split_patterns.h"

namespace telquel {
namespace {

// The pipelines that transformers' tokenizer classes build around a vocab.json, in tokenizer.json's format.
constexpr std::string_view kGpt2Pipeline = R"({
  "pre_tokenizer": {"type": "ByteLevel"},
  "decoder": {"type": "ByteLevel"}})";
constexpr std::string_view kQwen2Pipeline = R"({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "behavior": "Isolated"},
    {"type": "ByteLevel", "use_regex": false}]},
  "decoder": {"type": "ByteLevel"}})";

// The steps that LlamaTokenizer's decoder always has.
constexpr std::string_view kLlamaDecoders = R"([
  {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
  {"type": "ByteFallback"},
  {"type": "Fuse"}])";

// The pre-tokenizer that Tekken's pattern goes into.
constexpr std::string_view kTekkenSplit = R"({"type": "Sequence", "pretokenizers": [
  {"type": "Split", "behavior": "Isolated"},
  {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})";

// The classes whose ByteLevel step takes add_prefix_space from the config.
constexpr std::array<std::string_view, 7> kByteLevelClasses = {
    "GPT2Tokenizer",    "Qwen2Tokenizer",   "Qwen3_5Tokenizer", "GPTNeoXTokenizer",
    "RobertaTokenizer", "CodeGenTokenizer", "CohereTokenizer"};

// Calls `visit` on a pre-tokenizer, or on each member of a Sequence of them.
template <class Visit>
void for_each_step(Json& step, const Visit& visit) {
  if (!step.is_object()) return;
  if (!step.contains("pretokenizers")) return visit(step);
  for (Json& member : step.slot("pretokenizers").items) for_each_step(member, visit);
}

// Whether the pipeline only replaces spaces with "▁", either by the older Prepend and Replace normalizers or
// by a Metaspace pre-tokenizer.
bool only_marks_spaces(const JsonCursor& spec) {
  const std::vector<JsonCursor> normalizers = read_steps(spec["normalizer"], "normalizers");
  const std::vector<JsonCursor> splitters = read_steps(spec["pre_tokenizer"], "pretokenizers");
  const auto marks = [](const JsonCursor& step) {
    return step["type"].text() == "Prepend" ||
           (step["type"].text() == "Replace" && step["pattern"]["String"].text_or("") == " ");
  };
  const auto is_metaspace = [](const JsonCursor& step) { return step["type"].text() == "Metaspace"; };
  return spec["model"]["type"].text() == "BPE" && !(normalizers.empty() && splitters.empty()) &&
         std::ranges::all_of(normalizers, marks) && std::ranges::all_of(splitters, is_metaspace);
}

bool is_qwen_class(const TokenizerConfig& config) {
  return config.tokenizer_class == "Qwen2Tokenizer" || config.tokenizer_class == "Qwen3_5Tokenizer";
}

// Qwen3.5's files name Qwen2's class, so older versions of transformers wrote Qwen2's pattern into every copy
// that they saved, as after quantisation. The model was not trained with that pattern.
void mend_qwen_pattern(Json& step) {
  if (step["pattern"]["Regex"].text == kQwen2Words) step.slot("pattern").set("Regex", kQwen35Words);
}

bool is_llama_class(const TokenizerConfig& config) {
  return config.tokenizer_class == "LlamaTokenizer" || config.tokenizer_class == "CodeLlamaTokenizer";
}

void use_llama_pipeline(const TokenizerConfig& config, Json& pipeline) {
  const bool prefixes = config.add_prefix_space.value_or(true);
  const bool legacy = config.legacy.value_or(false) && config.tokenizer_class == "LlamaTokenizer";
  const char* scheme = legacy ? "always" : "first";
  pipeline.set("normalizer", nullptr);
  pipeline.set("pre_tokenizer", Json::object({{"type", "Metaspace"},
                                              {"replacement", "▁"},
                                              {"prepend_scheme", prefixes ? scheme : "never"},
                                              {"split", false}}));
  Json steps = Json::parse(kLlamaDecoders, config.tokenizer_class);
  if (prefixes) steps.push(Json::object({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}}));
  pipeline.set("decoder", Json::object({{"type", "Sequence"}, {"decoders", std::move(steps)}}));
}

// Mistral's Tekken vocabulary has 1000 control tokens, and then the 256 bytes in order. "Ā" is byte 0 in the
// byte-level alphabet.
bool is_tekken_vocabulary(const Vocabulary& vocabulary) {
  return vocabulary.find("[INST]") == 3 && vocabulary.find("Ā") == 1000 && vocabulary.find("a") == 1000 + 'a';
}

}  // namespace

void apply_class_defaults(TokenizerConfig& config, const Vocabulary& vocabulary) {
  const auto supply = [&](const std::string& key, const std::string& content) {
    if (!vocabulary.find(content) || !config.names.emplace(key, content).second) return;
    config.named_tokens.push_back({.content = content, .special = true});
    if (key == "bos_token") config.bos = content;
    if (key == "eos_token") config.eos = content;
  };
  if (config.tokenizer_class == "GPT2Tokenizer") {
    for (const char* key : {"bos_token", "eos_token", "unk_token"}) supply(key, "<|endoftext|>");
  } else if (is_qwen_class(config)) {
    for (const char* key : {"eos_token", "unk_token", "pad_token"}) supply(key, "<|endoftext|>");
  } else if (is_llama_class(config)) {
    supply("bos_token", "<s>");
    supply("eos_token", "</s>");
    supply("unk_token", "<unk>");
  }
}

Json class_pipeline(const TokenizerConfig& config, const Path& vocab) {
  const std::string& name = config.tokenizer_class;
  if (name == "GPT2Tokenizer") {
    Json pipeline = Json::parse(kGpt2Pipeline, name);
    pipeline.slot("pre_tokenizer").set("add_prefix_space", config.add_prefix_space.value_or(false));
    return pipeline;
  }
  if (is_qwen_class(config)) {
    Json pipeline = Json::parse(kQwen2Pipeline, name);
    std::vector<Json>& steps = pipeline.slot("pre_tokenizer").slot("pretokenizers").items;
    steps[0].slot("pattern").set("Regex", name == "Qwen2Tokenizer" ? kQwen2Words : kQwen35Words);
    steps[1].set("add_prefix_space", config.add_prefix_space.value_or(false));
    return pipeline;
  }
  fail(ErrorCode::kUnsupported, "{}: the tokenizer_class {} is not supported without a tokenizer.json",
       vocab.string(), quote(name));
}

// GPT-2's pattern never joins a bracket or a full stop to the letter or the line break after it. The split
// patterns of later tokenizers do, and their vocabularies are full of such tokens. "Ġ" is a space and "Ċ" a
// line break.
bool suits_gpt2_pipeline(const Vocabulary& vocabulary) {
  constexpr std::array kJoined = {".Ċ", ")Ċ", ":Ċ", "(s", "(t", ".s", ".t"};
  return vocabulary.find("Ġ") &&
         std::ranges::none_of(kJoined, [&](const char* token) { return vocabulary.find(token).has_value(); });
}

bool always_adds_bos(const TokenizerConfig& config) {
  return config.class_builds_pipeline && config.tokenizer_class == "CodeLlamaTokenizer";
}

void apply_class_settings(const TokenizerConfig& config, const Path& path, Json& pipeline) {
  if (!config.class_builds_pipeline) return;
  if (config.tokenizer_class == "Qwen3_5Tokenizer")
    for_each_step(pipeline.slot("pre_tokenizer"), mend_qwen_pattern);
  if (always_adds_bos(config)) pipeline.set("post_processor", nullptr);
  if (is_llama_class(config) && only_marks_spaces(JsonCursor::in_file(pipeline, path.native())))
    use_llama_pipeline(config, pipeline);
  if (!config.add_prefix_space || std::ranges::count(kByteLevelClasses, config.tokenizer_class) == 0) return;
  for_each_step(pipeline.slot("pre_tokenizer"), [&](Json& step) {
    if (step["type"].text == "ByteLevel") step.set("add_prefix_space", *config.add_prefix_space);
  });
}

// transformers once converted Tekken vocabularies with Llama 3's pattern, and many such files are published.
bool mend_mistral_pattern(const TokenizerConfig& config, const Vocabulary& vocabulary, Json& pipeline) {
  constexpr TokenId kLargeVocabulary = 100'000;  // transformers applies the fix only above this size
  const bool is_asked = config.fix_mistral_regex == true && vocabulary.count() > kLargeVocabulary;
  if (config.fix_mistral_regex == false || !(is_asked || is_tekken_vocabulary(vocabulary))) return false;
  Json& stage = pipeline.slot("pre_tokenizer");
  bool has_pattern = false;
  for_each_step(stage,
                [&](const Json& step) { has_pattern |= step["pattern"]["Regex"].text == kTekkenWords; });
  if (has_pattern) return false;
  stage = Json::parse(kTekkenSplit, "Mistral's pre-tokenizer");
  stage.slot("pretokenizers").items[0].slot("pattern").set("Regex", kTekkenWords);
  return true;
}

}  // namespace telquel
