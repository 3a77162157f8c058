#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/reply/tag.h"
#include "chat/reply/value_reader.h"

namespace telquel {

// Converts the text inside a parameter tag to JSON, streaming it as soon as its type is known. Qwen's XML
// does not say whether 5 is a number or a string, and DSML may say it wrongly, so the tool's schema decides.
class TaggedArgument {
 public:
  TaggedArgument(const Tag& tag, const Markers& markers, const Json& parameters);

  // `text` is the whole value so far. Appends the newly converted part to `json`. Returns false if the value
  // cannot be converted to JSON.
  bool add(std::string_view text, bool is_whole, std::string& json);

  // For a value that was cut off: the text that add() has held back, as the start of a JSON string.
  std::string held(std::string_view text) const;

 private:
  enum class Form { kHeld, kText, kContainer };

  void choose_form(std::string& json);
  bool stream_container(std::string_view fresh, bool is_whole, std::string& json);
  bool convert(std::string_view text, std::string& json) const;

  const Markers& markers_;
  const Json& parameters_;
  ValuePath path_;
  JsonTypes types_;
  bool is_json_;  // the tag has DSML's string="false"
  Form form_ = Form::kHeld;
  size_t seen_ = 0, written_ = 0;
  size_t letters_ = 0;  // how many bytes of the value are not white space
  char first_ = ' ';    // the first such byte
  ReplyText container_text_;
  std::optional<ValueReader> container_;
  Step progress_ = Step::kWait;
};

}  // namespace telquel
