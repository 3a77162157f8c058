#include "chat/reply/markers.h"

namespace telquel {
namespace {

constexpr auto kSpellings = std::to_array<std::string_view>(
    {"<think>", "</think>", "[THINK]", "[/THINK]", "<tool_call>", "</tool_call>", "[TOOL_CALLS]", "[ARGS]",
     "[CALL_ID]", "｜DSML｜", "<|python_tag|>", "<|tool_call_start|>", "<|tool_call_end|>"});

}  // namespace

Markers::Markers(const Tokenizer& tokenizer) {
  static_assert(kSpellings.size() == kCount);
  for (size_t i = 0; i < kCount; ++i) {
    ids_[i] = tokenizer.find(kSpellings[i]);
    controls_[i] = ids_[i] && tokenizer.is_special(*ids_[i]);
  }
}

std::optional<char> Markers::find(TokenId id) const {
  for (size_t i = 0; i < kCount; ++i) {
    if (ids_[i] == id) return kBytes[i];
  }
  return std::nullopt;
}

std::optional<char> Markers::unused_byte() const {
  for (size_t i = 0; i < kCount; ++i) {
    if (!ids_[i]) return kBytes[i];
  }
  return std::nullopt;
}

std::string Markers::mark(std::string_view markup) const {
  std::string marked(markup);
  for (size_t i = 0; i < kCount; ++i) {
    for (size_t at = 0; ids_[i] && (at = marked.find(kSpellings[i], at)) != std::string::npos;)
      marked.replace(at, kSpellings[i].size(), 1, kBytes[i]);
  }
  return marked;
}

std::string Markers::spell(std::string_view marked) {
  std::string text;
  for (const char& byte : marked)
    text += is_marker(byte) ? kSpellings[index(byte)] : std::string_view(&byte, 1);
  return text;
}

}  // namespace telquel
