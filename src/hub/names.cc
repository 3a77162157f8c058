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

bool remove_host(std::string_view& name) {
  for (const std::string_view host :
       {"hf.co/", "huggingface.co/", "https://hf.co/", "https://huggingface.co/"}) {
    if (!name.starts_with(host)) continue;
    name.remove_prefix(host.size());
    return true;
  }
  return false;
}

bool is_hex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

std::optional<ModelName> parse_model_name(std::string_view text) {
  const bool has_host = remove_host(text);
  ModelName name;
  if (const size_t at = text.find('@'); at != std::string_view::npos) {
    name.revision = text.substr(at + 1);
    name.has_revision = true;
    text = text.substr(0, at);
    if (!is_safe_file_name(name.revision)) return std::nullopt;
  }
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    name.tag = text.substr(colon + 1);
    text = text.substr(0, colon);
    if (!is_safe_file_name(name.tag)) return std::nullopt;
  }
  const size_t slash = text.find('/');
  const bool has_owner = slash != std::string_view::npos;
  if (!is_name_part(text.substr(0, slash)) || (has_owner && !is_name_part(text.substr(slash + 1))))
    return std::nullopt;
  // A host or a tag shows that this is no file. With a tag and no owner, it is a name in Ollama's own
  // library.
  if (has_host || !name.tag.empty() ? !has_owner : ends_like_a_file(text)) return std::nullopt;
  name.repository = text;
  return name;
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
  constexpr std::array kEndings = {".safetensors", ".gguf", ".bin", ".pt", ".pth"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

}  // namespace telquel::hub
