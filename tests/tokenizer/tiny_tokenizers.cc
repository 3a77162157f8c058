#include "tokenizer/tiny_tokenizers.h"

#include <nlohmann/json.hpp>

#include "base/json/json.h"
#include "support/support.h"
#include "tokenizer/pipeline/byte_spelling.h"

namespace telquel::testing {
namespace {

std::string patched(Json spec, std::string_view patch) {
  spec.merge_patch(Json::parse(patch));
  return spec.dump();
}

}  // namespace

std::string byte_level_json(std::string_view patch) {
  Json spec = Json::parse(R"({
    "added_tokens": [{"id": 258, "content": "<|endoftext|>", "special": true}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
    "decoder": {"type": "ByteLevel"},
    "model": {"vocab": {"ab": 256, "Ġab": 257}, "merges": ["a b", "Ġ ab"]}})");
  for (int byte = 0; byte < 256; ++byte) {
    spec["model"]["vocab"][to_byte_alphabet(std::string(1, static_cast<char>(byte)))] = byte;
  }
  return patched(spec, patch);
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
              "merges": [["h", "i"], ["▁", "hi"], ["▁", "▁"]]}})");
  for (int byte = 0; byte < 256; ++byte) spec["model"]["vocab"][to_byte_token(byte)] = 9 + byte;
  return patched(spec, patch);
}

std::unique_ptr<Tokenizer> load_json(std::string_view json) {
  const TempFolder folder;
  return load_tokenizer(folder.write("tokenizer.json", json), {});
}

}  // namespace telquel::testing
