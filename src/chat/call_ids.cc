#include "chat/call_ids.h"

#include <cstdint>
#include <random>

namespace telquel {
namespace {

constexpr std::string_view kDigits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

std::string spell_id(uint64_t number) {
  std::string id;
  for (; id.size() < kCallIdLength; number /= kDigits.size()) id += kDigits[number % kDigits.size()];
  return id;
}

}  // namespace

bool is_short_id(std::string_view id) {
  return id.size() == kCallIdLength && id.find_first_not_of(kDigits) == std::string_view::npos;
}

std::string new_call_id() {
  std::random_device entropy;
  return spell_id(std::uniform_int_distribution<uint64_t>()(entropy));
}

std::string short_id(std::string_view id) {
  if (id.empty() || is_short_id(id)) return std::string(id);
  uint64_t hash = 0xCBF29CE484222325;  // FNV-1a
  for (const char c : id) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001B3;
  return spell_id(hash);
}

}  // namespace telquel
