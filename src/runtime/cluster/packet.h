#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"

// Serialises messages between ranks: trivially copyable values as raw bytes, and nested pairs and ranges of
// them. Both ends run the same program, so a message carries no type information.

namespace telquel {
namespace packet {

template <class T>
concept Pair = requires(T pair) { pair.second; };

template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !std::ranges::range<T> && !Pair<T>;

template <class T>
void put(std::string& bytes, const T& value) {
  if constexpr (Plain<T>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  } else if constexpr (Pair<T>) {
    put(bytes, value.first);
    put(bytes, value.second);
  } else {
    put(bytes, uint64_t{value.size()});
    if constexpr (Plain<typename T::value_type>) {
      bytes.append(reinterpret_cast<const char*>(value.data()),
                   value.size() * sizeof(typename T::value_type));
    } else {
      for (const auto& item : value) put(bytes, item);
    }
  }
}

inline void expect(bool as_expected) {
  if (!as_expected)
    fail(ErrorCode::kNetwork,
         "a message from another rank makes no sense; do all ranks run the same telquel?");
}

inline void take(std::string_view& bytes, void* target, size_t count) {
  expect(count <= bytes.size());
  bytes.copy(static_cast<char*>(target), count);
  bytes.remove_prefix(count);
}

template <class T>
void get(std::string_view& bytes, T& value) {
  if constexpr (Plain<T>) {
    take(bytes, &value, sizeof value);
  } else if constexpr (Pair<T>) {
    get(bytes, value.first);
    get(bytes, value.second);
  } else {
    uint64_t size = 0;
    get(bytes, size);
    expect(size <= bytes.size());
    value.resize(size);
    if constexpr (Plain<typename T::value_type>) {
      take(bytes, value.data(), size * sizeof(typename T::value_type));
    } else {
      for (auto& item : value) get(bytes, item);
    }
  }
}

}  // namespace packet

template <class... T>
std::string pack(const T&... values) {
  std::string bytes;
  (packet::put(bytes, values), ...);
  return bytes;
}

template <class... T>
void unpack(std::string_view bytes, T&... values) {
  (packet::get(bytes, values), ...);
  packet::expect(bytes.empty());
}

}  // namespace telquel
