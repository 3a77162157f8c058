#pragma once

#include <string>

#include "chat/reply/markers.h"
#include "chat/reply/reply_text.h"

namespace telquel {

// Reads the rest of a quoted string as a model writes it, and spells it as JSON does. Besides JSON's and
// Python's own forms, it takes raw control characters, backslashes that escape nothing, and quotes that were
// not escaped but come in pairs.
class StringReader {
 public:
  struct Form {
    std::string quotes;       // the one or three quotes that opened the string
    bool is_python = false;   // it has Python's escapes
    bool is_raw = false;      // r"..."
    bool may_nest = false;    // it is a value in a container, so what follows a quote tells if it closes
    bool among_keys = false;  // that container is an object
  };

  StringReader(Form form, const Markers& markers) : form_(std::move(form)), markers_(markers) {}

  // Appends what lies between the quotes. Never gives Step::kOn.
  Step read(ReplyText& text, std::string& json);

 private:
  Step read_quote(ReplyText& text, std::string& json);
  Step read_escape(ReplyText& text, std::string& json);
  Step copy(ReplyText& text, std::string& json);

  Form form_;
  const Markers& markers_;
  char previous_ = ' ';
  bool may_open_quote_ = true;  // a word could begin here, or has only a Python string's prefix so far
  bool in_inner_quotes_ = false;
  bool has_control_escape_ = false, has_lone_backslash_ = false;
};

// Marked text as it stands between the quotes of a JSON string.
std::string json_escaped(std::string_view marked);

}  // namespace telquel
