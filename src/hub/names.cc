#include "hub/names.h"

#include <algorithm>
#include <array>

#include "base/utf8.h"

namespace telquel::hub {
namespace {

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

// Whether `part` is a valid owner or repository name by the hub's rules. "--" would be ambiguous in the
// cache's folder names.
bool is_name_part(std::string_view part) {
  constexpr size_t kLongest = 96;
  return !part.empty() && part.size() <= kLongest && is_word_character(part.front()) &&
         is_word_character(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos &&
         std::ranges::all_of(part, [](char c) { return is_word_character(c) || c == '-' || c == '.'; });
}

bool ends_like_a_file(std::string_view name) {
  constexpr std::array kEndings = {".safetensors", ".bin", ".nano", ".gguf", ".json",
                                   ".pt",          ".pth", ".ckpt", ".git"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  const size_t at = text.find('@');
  const std::string_view repository = text.substr(0, at);
  const size_t slash = repository.find('/');
  if (!is_name_part(repository.substr(0, slash)) || ends_like_a_file(repository)) return std::nullopt;
  if (slash != std::string_view::npos && !is_name_part(repository.substr(slash + 1))) return std::nullopt;
  if (at == std::string_view::npos) return ModelName{.repository = std::string(repository)};

  const std::string_view revision = text.substr(at + 1);
  if (!is_safe_file_name(revision)) return std::nullopt;
  return ModelName{
      .repository = std::string(repository), .revision = std::string(revision), .has_revision = true};
}

bool is_safe_file_name(std::string_view name) {
  if (name.find('\\') != std::string_view::npos || escape_controls(name) != name) return false;
  while (true) {
    const size_t slash = name.find('/');
    const std::string_view part = name.substr(0, slash);
    if (part.empty() || part == "." || part == "..") return false;
    if (slash == std::string_view::npos) return true;
    name.remove_prefix(slash + 1);
  }
}

bool is_weights_file(std::string_view name) {
  constexpr std::array kEndings = {".safetensors", ".bin", ".pt", ".pth"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

}  // namespace telquel::hub
