#include "text/sentencepiece_rules.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/numbers.h"

namespace telquel {
namespace {

// Field numbers in sentencepiece_model.proto.
constexpr uint64_t kNormalizerSpec = 3;
constexpr uint64_t kDenormalizerSpec = 5;
constexpr uint64_t kPrecompiledCharsmap = 2;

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

// The values of a protocol buffer's field of bytes. One that is malformed is left for the library to refuse.
std::vector<std::string_view> values_of(std::string_view message, uint64_t field) {
  enum WireType { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };
  std::vector<std::string_view> values;
  while (!message.empty()) {
    const auto tag = static_cast<uint32_t>(take_varint(message));
    const uint32_t type = tag & 7;
    const uint64_t number = type == kVarint || type == kBytes ? take_varint(message) : 0;
    const uint64_t length = type == kBytes ? number : type == kFixed64 ? 8 : type == kFixed32 ? 4 : 0;
    if (type == kBytes && tag >> 3 == field) values.push_back(message.substr(0, length));
    message.remove_prefix(std::min<uint64_t>(length, message.size()));
  }
  return values;
}

// The size of a double-array trie, the trie, and the replacements that its leaves point to, each ending in
// NUL. A node's children lie in one block of 256 units, at an offset that is XORed with the node's own place.
bool is_sound(std::string_view table) {
  constexpr size_t kUnit = sizeof(uint32_t);
  if (table.size() <= kUnit) return table.empty();
  const auto word = [&](size_t index) {
    return load_unaligned<uint32_t>(reinterpret_cast<const std::byte*>(table.data()) + kUnit * index);
  };
  const size_t trie_bytes = word(0);
  if (trie_bytes == 0 || trie_bytes % (256 * kUnit) != 0 || trie_bytes >= table.size() - kUnit ||
      table.back() != '\0')
    return false;
  constexpr uint32_t kIsValue = 1U << 31;
  constexpr uint32_t kOffsetIsInBlocks = 1U << 9;
  constexpr uint32_t kHasLeaf = 1U << 8;
  for (size_t place = 0; place < trie_bytes / kUnit; ++place) {
    const uint32_t unit = word(1 + place);
    if ((unit & kIsValue) != 0 && place > 0) continue;
    const size_t children = place ^ (size_t{unit >> 10} << ((unit & kOffsetIsInBlocks) != 0 ? 8 : 0));
    if (children >= trie_bytes / kUnit) return false;
    if ((unit & kHasLeaf) != 0 && (word(1 + children) & ~kIsValue) >= table.size() - kUnit - trie_bytes)
      return false;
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
  return true;
}

}  // namespace telquel
