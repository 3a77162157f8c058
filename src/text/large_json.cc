#include "text/large_json.h"

#include "base/encoding.h"
#include "base/git_lfs.h"
#include "base/input_limits.h"
#include "base/memory.h"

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
  // Most files can be parsed where they are mapped: simdjson reads a little past the end, which is harmless
  // inside the last page.
  constexpr size_t kSmallestPage = 4096;
  std::error_code ignored;
  const bool maps = is_file(path) && std::filesystem::file_size(path, ignored) <= kLargestTokenizerFile;
  const Mapping file = maps ? Mapping::of_file(path) : Mapping();
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  const bool plain_utf8 = bytes.size() > 1 && bytes[0] == '{' && bytes[1] != '\0';
  const bool padded = (bytes.size() - 1) % kSmallestPage < kSmallestPage - simdjson::SIMDJSON_PADDING;
  if (plain_utf8 && padded) return parse_padded(bytes, path, document);

  std::string text = decode_text(read_tokenizer_file(path), path.string());
  text.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  return parse_padded(text, path, document);
}

}  // namespace telquel
