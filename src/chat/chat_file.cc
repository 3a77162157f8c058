#include "chat/chat_file.h"

#include <charconv>

#include "base/error.h"
#include "base/input_limits.h"
#include "chat/request_body.h"
#include "tokenizer/unicode.h"

namespace telquel {
namespace {

constexpr std::string_view kFormat = "telquel-chat";
constexpr int kVersion = 1;

bool is_saved_chat(const Json& body) { return body["format"].text == kFormat; }

void check_version(const Json& body, const Path& path) {
  const std::string given = body["version"].dump();
  int version = 0;
  std::from_chars(given.data(), given.data() + given.size(), version);
  if (version < 1) fail(ErrorCode::kBadFile, "{}: version must be a whole number from 1 up", path.string());
  if (version > kVersion) {
    fail(ErrorCode::kUnsupported,
         "{} is a saved chat of version {}, and this telquel reads up to version {}; update telquel",
         path.string(), version, kVersion);
  }
}

void check_replaceable(const Path& path) {
  std::error_code error;
  if (!is_file(path) || std::filesystem::is_empty(path, error)) return;
  std::optional<Json> body;
  try {
    body = Json::try_parse(read_text_file(path, kLargestJsonFile));
  } catch (const Error& unreadable) {
    if (unreadable.code() != ErrorCode::kBadFile) throw;
  }
  if (!body || !is_saved_chat(*body)) {
    fail(ErrorCode::kInvalidArgument, "{} exists and is not a saved chat; remove it, or choose another name",
         path.string());
  }
  check_version(*body, path);
}

// Formats `value` as JSON. A list gets a line for each item, such as a message or a tool.
std::string lay_out(const Json& value) {
  if (!value.is_array() || value.items.empty()) return value.dump();
  std::string text;
  for (const Json& item : value.items) text += (text.empty() ? "[\n    " : ",\n    ") + item.dump();
  return text + "\n  ]";
}

}  // namespace

Conversation read_chat_file(const Path& path) {
  const Json body = Json::parse(read_text_file(path, kLargestJsonFile), path.string());
  if (is_saved_chat(body)) check_version(body, path);
  return read_request_body(body, path.string());
}

void write_chat_file(const Path& path, const Conversation& conversation) {
  check_replaceable(path);
  const Json body = to_request_body(conversation);
  std::string text = fmt::format("{{\n  \"format\": \"{}\",\n  \"version\": {}", kFormat, kVersion);
  for (size_t i = 0; i < body.keys.size(); ++i)
    text += fmt::format(",\n  \"{}\": {}", body.keys[i], lay_out(body.items[i]));
  require_utf8(text);
  write_file(path, text + "\n}\n");
}

}  // namespace telquel
