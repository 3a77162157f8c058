#include "tokenizer/tiny_tokenizers.h"

#include "base/json/json.h"
#include "support/support.h"
#include "tokenizer/pipeline/byte_spelling.h"

namespace telquel::testing {
namespace {

// A JSON merge patch (RFC 7386): objects merge key by key, and any other value replaces the old one.
Json patched(const Json& target, const Json& patch) {
  if (!patch.is_object()) return patch;
  Json merged = Json::object();
  for (const std::string& key : target.keys) {
    if (!patch.contains(key)) merged.set(key, target[key]);
  }
  for (const std::string& key : patch.keys) {
    if (!patch[key].is_null()) merged.set(key, patched(target[key], patch[key]));
  }
  return merged;
}

}  // namespace

std::string byte_level_json(std::string_view patch) {
  Json spec = Json::parse(R"({
    "added_tokens": [{"id": 258, "content": "<|endoftext|>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"vocab": {"ab": 256, "Ġab": 257}, "merges": ["a b", "Ġ ab"]}})",
                          "");
  for (int byte = 0; byte < 256; ++byte) {
    spec.slot("model").slot("vocab").set(to_byte_alphabet(std::string(1, static_cast<char>(byte))), byte);
  }
  return patched(spec, Json::parse(patch, "the patch")).dump();
}

std::string sentencepiece_json(std::string_view patch) {
  Json spec = Json::parse(R"({
    "added_tokens": [{"id": 0, "content": "<unk>", "special": true},
                     {"id": 1, "content": "<s>", "special": true},
                     {"id": 2, "content": "</s>", "special": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
    "post_processor": {"type": "TemplateProcessing",
                       "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
                       "special_tokens": {"<s>": {"ids": [1]}}},
    "decoder": {"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
      {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
    "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": true,
              "vocab": {"<unk>": 0, "<s>": 1, "</s>": 2, "▁": 3, "h": 4, "i": 5, "hi": 6, "▁hi": 7, "▁▁": 8},
              "merges": [["h", "i"], ["▁", "hi"], ["▁", "▁"]]}})",
                          "");
  for (int byte = 0; byte < 256; ++byte) spec.slot("model").slot("vocab").set(to_byte_token(byte), 9 + byte);
  return patched(spec, Json::parse(patch, "the patch")).dump();
}

std::unique_ptr<Tokenizer> load_json(std::string_view json) {
  const TempFolder folder;
  return load_tokenizer(folder.write("tokenizer.json", json), {});
}

}  // namespace telquel::testing
