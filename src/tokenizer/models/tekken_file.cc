#include "tokenizer/models/tekken_file.h"

#include <array>
#include <charconv>
#include <optional>

#include "tokenizer/models/large_json.h"

namespace telquel {
namespace {

namespace dom = simdjson::dom;
using Field = simdjson::simdjson_result<dom::element>;

constexpr TokenId kBytes = 256;
constexpr TokenId kMostControls = 1 << 16;

// Files up to this version may leave out their list of control tokens.
constexpr int kLastVersionWithoutList = 7;
constexpr auto kUnlistedControls = std::to_array<std::string_view>({"<unk>",
                                                                    "<s>",
                                                                    "</s>",
                                                                    "[INST]",
                                                                    "[/INST]",
                                                                    "[AVAILABLE_TOOLS]",
                                                                    "[/AVAILABLE_TOOLS]",
                                                                    "[TOOL_RESULTS]",
                                                                    "[/TOOL_RESULTS]",
                                                                    "[TOOL_CALLS]",
                                                                    "[IMG]",
                                                                    "<pad>",
                                                                    "[IMG_BREAK]",
                                                                    "[IMG_END]",
                                                                    "[PREFIX]",
                                                                    "[MIDDLE]",
                                                                    "[SUFFIX]",
                                                                    "[SYSTEM_PROMPT]",
                                                                    "[/SYSTEM_PROMPT]",
                                                                    "[TOOL_CONTENT]"});

bool is_absent(const Field& field) { return field.error() != simdjson::SUCCESS || field.is_null(); }

bool has_rank(dom::element entry, TokenId rank) {
  int64_t value = 0;
  return entry["rank"].get(value) == simdjson::SUCCESS && value == rank;
}

int base64_digit(char c) {
  if (c >= 'A' && c <= 'Z') return c - 'A';
  if (c >= 'a' && c <= 'z') return c - 'a' + 26;
  if (c >= '0' && c <= '9') return c - '0' + 52;
  if (c == '+') return 62;
  return c == '/' ? 63 : -1;
}

// Returns an empty string if `text` is not valid base64.
std::string from_base64(std::string_view text) {
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes;
  uint32_t buffer = 0;
  int bits = 0;
  for (const char c : text) {
    const int digit = base64_digit(c);
    if (digit < 0) return {};
    buffer = (buffer << 6) | static_cast<uint32_t>(digit);
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(buffer >> bits);
  }
  return bytes;
}

TokenId read_count(dom::element root, std::string_view key, int64_t least, int64_t most, const Path& path) {
  int64_t count = 0;
  if (root["config"][key].get(count) != simdjson::SUCCESS || count < least || count > most) {
    fail(ErrorCode::kBadFile, "{}: config.{} must be a whole number from {} to {}", path.string(), key, least,
         most);
  }
  return static_cast<TokenId>(count);
}

TekkenFormat read_format(dom::element root, const Path& path) {
  constexpr std::string_view kComplaint = "config.version must be a version such as \"v13\"";
  const auto name = expect<std::string_view>(root["config"]["version"], path, kComplaint);
  TekkenFormat format;
  if (name.starts_with('v')) std::from_chars(name.data() + 1, name.data() + name.size(), format.version);
  if (name != fmt::format("v{}", format.version))
    fail(ErrorCode::kBadFile, "{}: {}", path.string(), kComplaint);

  const Field effort = root["model_settings_builder"]["reasoning_effort"];
  if (is_absent(effort)) return format;
  constexpr std::string_view kBadEffort =
      "model_settings_builder.reasoning_effort needs values and a default";
  for (const dom::element value : expect<dom::array>(effort["values"], path, kBadEffort)) {
    format.efforts.emplace_back(expect<std::string_view>(value, path, kBadEffort));
  }
  if (!is_absent(effort["default"]))
    format.default_effort = expect<std::string_view>(effort["default"], path, kBadEffort);
  return format;
}

std::vector<std::string_view> read_control_names(const Field& list, int version, const Path& path) {
  if (is_absent(list) && version <= kLastVersionWithoutList)
    return {kUnlistedControls.begin(), kUnlistedControls.end()};
  std::vector<std::string_view> names;
  for (const dom::element entry : expect<dom::array>(list, path, "special_tokens must be a list")) {
    std::string_view name;
    if (!has_rank(entry, static_cast<TokenId>(names.size())) ||
        entry["token_str"].get(name) != simdjson::SUCCESS) {
      fail(ErrorCode::kBadFile, "{0}: special_tokens[{1}] must have the rank {1} and a token_str",
           path.string(), names.size());
    }
    names.push_back(name);
  }
  return names;
}

Vocabulary make_controls(const std::vector<std::string_view>& names, TokenId count, const Path& path) {
  Vocabulary controls(count);
  for (TokenId id = 0; id < count; ++id) {
    const std::string name =
        id < std::ssize(names) ? std::string(names[id]) : fmt::format("<SPECIAL_{}>", id);
    if (!controls.add(name, id)) {
      fail(ErrorCode::kBadFile, "{}: the special token {} is listed twice", path.string(), quote(name));
    }
  }
  return controls;
}

// Reads only the first `count` entries, because the file lists more tokens than the model uses.
Vocabulary read_ranks(dom::array entries, TokenId count, const Path& path) {
  Vocabulary ranks(count);
  for (const dom::element entry : entries) {
    const TokenId rank = ranks.count();
    if (rank == count) break;
    std::string_view encoded;
    const std::string bytes =
        entry["token_bytes"].get(encoded) == simdjson::SUCCESS ? from_base64(encoded) : "";
    if (bytes.empty() || !has_rank(entry, rank)) {
      fail(ErrorCode::kBadFile, "{0}: vocab[{1}] must have the rank {1} and token_bytes in base64",
           path.string(), rank);
    }
    if (rank < kBytes && bytes != std::string(1, static_cast<char>(rank))) {
      fail(ErrorCode::kBadFile, "{0}: vocab[{1}] must be the single byte {1}", path.string(), rank);
    }
    if (!ranks.add(bytes, rank))
      fail(ErrorCode::kBadFile, "{}: vocab[{}] repeats an earlier token", path.string(), rank);
  }
  return ranks;
}

}  // namespace

TekkenFile read_tekken_file(const Path& path) {
  dom::document document;
  const dom::element root = parse_file(path, document);
  TekkenFile file;
  file.format = read_format(root, path);
  file.pattern = expect<std::string_view>(root["config"]["pattern"], path, "config.pattern must be a string");

  const auto names = read_control_names(root["special_tokens"], file.format.version, path);
  const TokenId controls = read_count(root, "default_num_special_tokens",
                                      std::max<int64_t>(std::ssize(names), 1), kMostControls, path);
  file.controls = make_controls(names, controls, path);

  const auto entries = expect<dom::array>(root["vocab"], path, "vocab must be a list");
  const int64_t listed = controls + static_cast<int64_t>(entries.size());
  const TokenId size = read_count(root, "default_vocab_size", controls + kBytes, listed, path);
  file.ranks = read_ranks(entries, size - controls, path);
  return file;
}

}  // namespace telquel
