#include "tokenizer/models/large_json.h"

#include "base/encoding.h"
#include "base/git_lfs.h"
#include "base/input_limits.h"

namespace telquel {
namespace {

namespace dom = simdjson::dom;

dom::element parse_padded(std::string_view text, const Path& path, dom::document& document) {
  dom::parser parser;
  dom::element root;
  if (const simdjson::error_code error =
          parser.parse_into_document(document, text.data(), text.size(), /*realloc_if_needed=*/false)
              .get(root)) {
    if (error == simdjson::MEMALLOC) {
      fail(ErrorCode::kOutOfMemory, "{}: out of memory for its {} of JSON", path.string(),
           format_bytes(std::ssize(text)));
    }
    fail(ErrorCode::kBadFile, "{} is not valid JSON, and may be cut short: {}", path.string(),
         std::string_view(simdjson::error_message(error)));
  }
  return root;
}

}  // namespace

std::string read_tokenizer_file(const Path& path) {
  std::string bytes = read_file(path, kLargestTokenizerFile);
  refuse_lfs_pointer(bytes, path.string());
  return bytes;
}

dom::element parse_file(const Path& path, dom::document& document) {
  // The file is read into memory, not mapped. simdjson makes two passes over its input, and could overrun a
  // buffer if the file changed between them.
  std::string text = decode_text(read_tokenizer_file(path), path.string());
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  return parse_padded(text, path, document);
}

}  // namespace telquel
