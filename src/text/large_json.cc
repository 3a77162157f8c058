#include "text/large_json.h"

namespace telquel {

namespace dom = simdjson::dom;

std::string read_tokenizer_file(const Path& path) {
  std::string text = read_text_file(path);
  if (text.starts_with("version https://git-lfs")) {
    fail(ErrorCode::kBadFile, "{} is a Git LFS pointer, not the file; run `git lfs pull` in its folder",
         path.string());
  }
  return text;
}

dom::element parse_file(const Path& path, dom::document& document) {
  std::string text = read_tokenizer_file(path);
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  dom::parser parser;
  dom::element root;
  if (const simdjson::error_code error = parser.parse_into_document(document, text).get(root)) {
    fail(ErrorCode::kBadFile, "{} is not valid JSON, and may be cut short: {}", path.string(),
         std::string_view(simdjson::error_message(error)));
  }
  return root;
}

}  // namespace telquel
