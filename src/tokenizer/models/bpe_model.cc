#include "tokenizer/models/bpe_model.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include "base/error.h"
#include "tokenizer/pipeline/byte_spelling.h"

namespace telquel {

BpeModel::BpeModel(BpeTables tables, const JsonCursor& spec)
    : tables_(std::move(tables)),
      fuse_unknown_(spec["fuse_unk"].flag_or(false)),
      drops_unknown_(spec["type"].text_or("BPE") == "BPE"),
      whole_words_only_(spec["type"].text_or("") == "WordLevel"),
      whole_words_first_(whole_words_only_ || spec["ignore_merges"].flag_or(false)) {
  if (spec["byte_fallback"].flag_or(false)) {
    for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
      byte_ids_[byte] = vocabulary().find(to_byte_token(static_cast<uint8_t>(byte)));
    }
  }
  unknown_token_ = spec["unk_token"] ? std::optional(spec["unk_token"].text()) : std::nullopt;
}

void BpeModel::append(std::string_view word, Merger& merger, std::vector<TokenId>& ids) const {
  if (const std::optional<TokenId> id = whole_words_first_ ? vocabulary().find(word) : std::nullopt) {
    ids.push_back(*id);
    return;
  }
  if (whole_words_only_) return append_unknown(word, ids);
  const size_t first = ids.size();
  append_characters(word, ids);
  merger.run(ids, first, tables_.merges);
}

void BpeModel::append_characters(std::string_view word, std::vector<TokenId>& ids) const {
  bool after_unknown = false;
  while (!word.empty()) {
    // The text is valid UTF-8 by now, so the first byte gives the length, and nothing needs decoding.
    const std::string_view character =
        word.substr(0, std::max(1, std::countl_one(static_cast<uint8_t>(word[0]))));
    word.remove_prefix(character.size());
    const std::optional<TokenId> id = vocabulary().find(character);
    if (id) ids.push_back(*id);
    const bool known = id || append_bytes(character, ids);
    if (!known && !(fuse_unknown_ && after_unknown)) append_unknown(character, ids);
    after_unknown = !known;
  }
}

bool BpeModel::append_bytes(std::string_view character, std::vector<TokenId>& ids) const {
  const size_t first = ids.size();
  for (const char byte : character) {
    const std::optional<TokenId> id = byte_ids_[static_cast<uint8_t>(byte)];
    if (!id) {
      ids.resize(first);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

// Without an unknown token, BPE leaves the character out, as it did when the model was trained. WordLevel and
// Unigram refuse the text.
void BpeModel::append_unknown(std::string_view character, std::vector<TokenId>& ids) const {
  if (!unknown_token_ && drops_unknown_) return;
  if (!unknown_token_) {
    fail(ErrorCode::kInvalidArgument, "the text holds {}, which the model's vocabulary lacks",
         quote(character));
  }
  const std::optional<TokenId> id = vocabulary().find(*unknown_token_);
  if (!id) {
    fail(ErrorCode::kBadFile, "the tokenizer's vocabulary has neither {} nor its unk_token {}",
         quote(character), quote(*unknown_token_));
  }
  ids.push_back(*id);
}

}  // namespace telquel
