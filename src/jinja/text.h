#pragma once

#include <span>
#include <string>
#include <string_view>

#include "jinja/sandbox.h"
#include "tokenizer/tokenizer.h"

namespace telquel::jinja {

// Where a byte of text came from: the template itself, or data such as a user's message. Only the template's
// own bytes may be encoded as control tokens, so that a message cannot inject one.
enum class Origin { kTemplate, kData };

// A UTF-8 string that tracks the Origin of each of its bytes. Offsets are in bytes.
class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, Origin origin = Origin::kTemplate) { append(bytes, origin); }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  std::span<const ByteRange> data() const { return data_; }
  Origin origin_at(size_t offset) const;

  Text part(size_t begin, size_t end) const;

  void reserve(size_t bytes) { bytes_.reserve(bytes); }
  void append(std::string_view bytes, Origin origin = Origin::kTemplate);
  void append(const Text& other) { append(other, 0, other.size()); }
  void append(const Text& other, size_t begin, size_t end);

 private:
  void mark_data(size_t begin, size_t end);
  std::span<const ByteRange> data_after(size_t offset) const;

  std::basic_string<char, std::char_traits<char>, Metered<char>> bytes_;
  Vector<ByteRange> data_;  // the ranges of Origin::kData, sorted and never adjacent
};

}  // namespace telquel::jinja
