#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "chat/reply/schema_types.h"
#include "chat/reply/string_reader.h"

namespace telquel {

// Reads one value as a model writes it, in JSON, in Python's notation or in a mixture, and streams it as
// JSON. JSON that has the types of its schema comes out byte for byte. A scalar of another type is converted
// where that loses nothing: "5" for an integer, 5 for a string, "[1]" for an array.
class ValueReader {
 public:
  // The value lies at `path` in the arguments of a tool with these `parameters`. Both references must outlive
  // this.
  ValueReader(const Markers& markers, const Json& parameters, ValuePath path = {})
      : markers_(markers), parameters_(parameters), path_(std::move(path)) {}

  // The value is a Python call's keyword arguments, whose opening parenthesis has been taken.
  void open_keywords(std::string& json);

  // Appends all that is certain. Never gives Step::kOn.
  Step read(ReplyText& text, std::string& json);

 private:
  enum class Next { kValue, kKey, kSign, kSeparator };

  Step step(ReplyText& text, std::string& json);
  Step read_punctuation(ReplyText& text, std::string& json);
  Step open(ReplyText& text, std::string& json);
  Step close(ReplyText& text, std::string& json);
  Step open_string(ReplyText& text, std::string& json, bool is_raw);
  Step read_string(ReplyText& text, std::string& json);
  Step read_word(ReplyText& text, std::string& json);
  Step end_key(const std::string& key, std::string_view spelling, std::string& json);
  Step end_value();

  bool in_keywords() const { return is_python_ && closers_.size() == 1; }
  JsonTypes types() const { return value_types(parameters_, path_); }

  const Markers& markers_;
  const Json& parameters_;
  ValuePath path_;
  bool is_python_ = false;
  std::string closers_;  // the closing bracket of each open container, innermost last
  Next next_ = Next::kValue;
  bool may_close_ = false;
  std::string gap_;  // space, and a comma that is dropped if the container closes next
  std::optional<size_t> word_start_;
  std::optional<StringReader> string_;
  std::optional<std::string> held_;  // a key, or a string that may stand for another type, as JSON so far
  std::set<std::string> keywords_;
};

// The JSON for `marked`, if that is one value and nothing else.
std::optional<std::string> read_whole_value(std::string_view marked, const Markers& markers,
                                            const Json& parameters, const ValuePath& path);

}  // namespace telquel
