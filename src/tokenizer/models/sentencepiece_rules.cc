#include "tokenizer/models/sentencepiece_rules.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/numbers.h"

namespace telquel {
namespace {

// Field numbers in sentencepiece_model.proto.
constexpr uint64_t kPieces = 1;
constexpr uint64_t kPieceText = 1;
constexpr uint64_t kPieceType = 3;
constexpr uint64_t kNormalizerSpec = 3;
constexpr uint64_t kDenormalizerSpec = 5;
constexpr uint64_t kPrecompiledCharsmap = 2;

constexpr uint32_t kUserDefined = 4;  // the value of SentencePiece's Type::USER_DEFINED

// SentencePiece collects the rules and the user-defined pieces that match at one position in arrays of these
// sizes, and reads out of bounds if there are more.
constexpr int kMostNestedRules = 32;
constexpr size_t kMostNestedPieces = 64;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// Returns every value of one field of a protocol buffer. For a varint, the view starts at the number and runs
// to the end of the message. Malformed input is left for the library to refuse.
std::vector<std::string_view> values_of(std::string_view message, uint64_t field,
                                        WireType wanted = kDelimited) {
  std::vector<std::string_view> values;
  while (!message.empty()) {
    const auto tag = static_cast<uint32_t>(take_varint(message));
    const uint32_t type = tag & 7;
    const std::string_view start = message;
    const uint64_t number = type == kVarint || type == kDelimited ? take_varint(message) : 0;
    const uint64_t length = type == kDelimited ? number : type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
    if (type == wanted && tag >> 3 == field)
      values.push_back(type == kDelimited ? message.substr(0, length) : start);
    message.remove_prefix(std::min<uint64_t>(length, message.size()));
  }
  return values;
}

// The double-array trie of the normalisation rules. A node's children lie in one block of 256 units, whose
// position is the node's own index XORed with its stored offset.
class RuleTrie {
 public:
  static constexpr size_t kUnit = sizeof(uint32_t);
  static constexpr size_t kBlock = 256;

  explicit RuleTrie(std::string_view units)
      : units_(units), size_(units.size() / kUnit), nested_(size_, -1) {}

  bool is_sound(size_t replacement_bytes) {
    for (size_t place = 0; place < size_; ++place) {
      if ((unit(place) & kIsValue) != 0 && place > 0) continue;
      if (children(place) >= size_) return false;
      if (has_leaf(place) && (unit(children(place)) & ~kIsValue) >= replacement_bytes) return false;
    }
    return nested_rules(children(0), 0) <= kMostNestedRules;
  }

 private:
  static constexpr uint32_t kIsValue = 1U << 31;
  static constexpr int kLongestRule = 1024;  // in bytes; a longer path is taken for a cycle

  uint32_t unit(size_t place) const {
    return load_unaligned<uint32_t>(reinterpret_cast<const std::byte*>(units_.data()) + kUnit * place);
  }
  bool has_leaf(size_t place) const { return (unit(place) & 1U << 8) != 0; }
  size_t children(size_t place) const {
    const bool is_in_blocks = (unit(place) & 1U << 9) != 0;
    return place ^ (size_t{unit(place) >> 10} << (is_in_blocks ? 8 : 0));
  }

  // Returns the most rules that can match at once, each a prefix of the next, in the subtrie whose top-level
  // nodes are at `base`. Stops searching once the count exceeds kMostNestedRules.
  int nested_rules(size_t base, int depth) {
    if (depth > kLongestRule) return kMostNestedRules + 1;
    if (nested_[base] >= 0) return nested_[base];
    int most = 0;
    for (uint32_t label = 0; label < kBlock && most <= kMostNestedRules; ++label) {
      const size_t child = base ^ label;
      if ((unit(child) & (kIsValue | 0xFF)) != label) continue;
      most = std::max(most, (has_leaf(child) ? 1 : 0) + nested_rules(children(child), depth + 1));
    }
    return nested_[base] = most;
  }

  std::string_view units_;
  size_t size_;
  std::vector<int> nested_;  // memoised results of nested_rules(), by base; -1 until computed
};

// A table holds the trie's size, the trie, and then the NUL-terminated replacements that its leaves point to.
bool is_sound(std::string_view table) {
  if (table.size() <= sizeof(uint32_t)) return table.empty();
  const size_t trie_bytes = load_unaligned<uint32_t>(reinterpret_cast<const std::byte*>(table.data()));
  table.remove_prefix(sizeof(uint32_t));
  return trie_bytes > 0 && trie_bytes % (RuleTrie::kBlock * RuleTrie::kUnit) == 0 &&
         trie_bytes < table.size() && table.back() == '\0' &&
         RuleTrie(table.substr(0, trie_bytes)).is_sound(table.size() - trie_bytes);
}

// Checks how many user-defined pieces are prefixes of one another. The normaliser searches for those pieces
// to exempt them from its rules, and reads them as C strings, so each is cut at its first NUL.
bool has_few_nested_pieces(std::string_view model) {
  const auto is_user_defined = [](std::string_view type) {
    return static_cast<uint32_t>(take_varint(type)) == kUserDefined;
  };
  std::vector<std::string_view> texts;
  for (const std::string_view piece : values_of(model, kPieces)) {
    if (std::ranges::none_of(values_of(piece, kPieceType, kVarint), is_user_defined)) continue;
    for (const std::string_view text : values_of(piece, kPieceText))
      texts.push_back(text.substr(0, text.find('\0')));
  }
  std::ranges::sort(texts);
  std::vector<std::string_view> nested;
  for (const std::string_view text : texts) {
    while (!nested.empty() && !text.starts_with(nested.back())) nested.pop_back();
    nested.push_back(text);
    if (nested.size() > kMostNestedPieces) return false;
  }
  return true;
}

}  // namespace

bool has_sound_normalisation_rules(std::string_view model) {
  for (const uint64_t field : {kNormalizerSpec, kDenormalizerSpec}) {
    for (const std::string_view spec : values_of(model, field)) {
      if (!std::ranges::all_of(values_of(spec, kPrecompiledCharsmap), is_sound)) return false;
    }
  }
  return has_few_nested_pieces(model);
}

}  // namespace telquel
