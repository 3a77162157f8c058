#include "tokenizer/models/character_file.h"

#include "base/error.h"
#include "base/input_limits.h"
#include "base/utf8.h"
#include "formats/pickle.h"

namespace telquel {
namespace {

bool is_one_character(std::string_view text) {
  if (text.empty()) return false;
  const Utf8Char first = first_utf8_char(text);
  return first.status == Utf8Char::kValid && first.length == text.size();
}

}  // namespace

Vocabulary read_character_file(const Path& path) {
  const std::string bytes = read_file(path, kLargestTokenizerFile);
  const Pickle pickle(std::as_bytes(std::span(bytes)), path.string());
  const Pickle::Value ids = pickle.root().find("stoi");
  if (ids.kind() != Pickle::Kind::kDict || ids.size() == 0) {
    fail(ErrorCode::kBadFile, "{} has no 'stoi', a dict of characters and ids; name a tokenizer instead",
         path.string());
  }
  Vocabulary vocabulary(ids.size() / 2);
  for (size_t i = 0; i < ids.size(); i += 2) {
    const std::string_view character = ids[i].text().value_or("");
    const int64_t id = ids[i + 1].integer().value_or(-1);
    if (!is_one_character(character) || id < 0 || id > kLargestTokenId ||
        !vocabulary.add(character, static_cast<TokenId>(id))) {
      fail(ErrorCode::kBadFile, "{}: entry {} of 'stoi', {}, must be one character with an id of its own",
           path.string(), i / 2, ids[i].text() ? quote(character) : ids[i].describe());
    }
  }
  return vocabulary;
}

}  // namespace telquel
