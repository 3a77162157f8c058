#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/glob.h"
#include "base/parse.h"
#include "tokenizer/gguf/models.h"
#include "tokenizer/models/tekken_file.h"
#include "tokenizer/pipeline/byte_spelling.h"
#include "tokenizer/split_patterns.h"

namespace telquel {
namespace {

// A GGUF file does not keep tekken.json's version, but each version added markers, which its chat template
// writes. Returns 0 if that does not settle it. Version 15 also gets 0, because only its template knows the
// model's reasoning efforts.
int find_tekken_version(std::string_view source, const Vocabulary& controls) {
  // For the older versions, the converter stores the name of a template that is built into llama.cpp.
  if (source == "mistral-v3-tekken") return 3;
  if (source == "mistral-v7-tekken") return 7;
  const auto writes = [&](std::string_view marker) { return source.find(marker) != std::string_view::npos; };
  if (controls.find("[MODEL_SETTINGS]")) return 0;
  if (source.empty()) return controls.find("[THINK]") ? 13 : 0;
  if (!writes("[INST]")) return 0;
  if (!controls.find("[ARGS]")) return writes("[SYSTEM_PROMPT]") ? 7 : 3;
  if (writes("[CALL_ID]")) return 11;
  return writes("[ARGS]") ? 13 : 0;
}

// Whether the vocabulary has every marker that this version of the format writes.
bool has_tekken_markers(const Vocabulary& controls, int version) {
  std::string markers =
      "<s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_CALLS] [TOOL_RESULTS] "
      "[/TOOL_RESULTS]";
  if (version >= 7) markers += " [SYSTEM_PROMPT] [/SYSTEM_PROMPT]";
  if (version == 7 || version == 11) markers += " [TOOL_CONTENT]";
  if (version == 11) markers += " [CALL_ID]";
  return std::ranges::all_of(split(markers, " "),
                             [&](std::string_view marker) { return controls.find(marker).has_value(); });
}

// Reads the tokens from `first` on as raw bytes. Returns nothing unless they are laid out as Tekken's are.
std::optional<Vocabulary> read_tekken_ranks(const StoredVocabulary& stored, TokenId first) {
  constexpr TokenId kSingleBytes = 256;
  Vocabulary ranks(stored.size() - first);
  for (TokenId rank = 0; first + rank < stored.size(); ++rank) {
    const std::optional<std::string> bytes = from_byte_alphabet(stored.tokens[first + rank]);
    if (stored.types[first + rank] != TokenType::kNormal || !bytes || !ranks.add(*bytes, rank)) return {};
    if (rank < kSingleBytes && *bytes != std::string(1, static_cast<char>(rank))) return {};
  }
  if (ranks.size() < kSingleBytes) return {};
  return ranks;
}

}  // namespace

std::unique_ptr<Tokenizer> make_gguf_tekken(const StoredVocabulary& stored) {
  if (!matches_glob("tekken|pixtral", stored.setting("pre").text_or(""))) return nullptr;
  TokenId count = 0;
  while (count < stored.size() && stored.is_added(count)) ++count;
  Vocabulary controls(count);
  for (TokenId id = 0; id < count; ++id) {
    if (!controls.add(stored.tokens[id], id)) return nullptr;
  }
  const int version = find_tekken_version(stored["tokenizer.chat_template"].text_or(""), controls);
  if (version == 0 || controls.find("[INST]") != 3 || !has_tekken_markers(controls, version)) return nullptr;
  std::optional<Vocabulary> ranks = read_tekken_ranks(stored, count);
  if (!ranks) return nullptr;
  return make_tekken(
      {{.version = version}, std::string(kTekkenWords), std::move(controls), std::move(*ranks)});
}

}  // namespace telquel
