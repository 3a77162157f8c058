#pragma once

#include <optional>
#include <string>

#include "chat/reply/reply_text.h"

namespace telquel {

// An XML-like tag in any format's tool calls, even if misspelt: <function=a>, <invoke name="a">,
// </｜DSML｜paramter>.
struct Tag {
  enum class Kind {
    kNone,       // no tag
    kBlock,      // encloses calls, as <tool_call> does
    kCall,       // encloses one call; the opening tag names the tool
    kParameter,  // encloses one argument; the opening tag names its key
    kOther,
  };

  Kind kind = Kind::kNone;
  size_t size = 0;  // the tag's length in bytes of marked text
  std::string word, name;
  bool closes = false;
  bool is_empty = false;  // self-closing, as in <invoke name="a"/>
  bool is_dsml = false;
  bool has_marker = false;        // it holds a marker token, and not just text that spells one
  bool has_attribute = false;     // the name is written as name="a", not as Qwen's =a
  std::optional<bool> is_string;  // DSML's attribute string="true" or "false"

  bool opens(Kind wanted) const { return kind == wanted && !closes; }
};

// Returns the tag that starts `offset` bytes ahead, or nullopt while more text could change the answer.
std::optional<Tag> peek_tag(const ReplyText& text, size_t offset = 0);

// Like peek_tag(), but skips white space first. The skipped bytes are included in Tag::size.
std::optional<Tag> peek_next_tag(const ReplyText& text, size_t offset = 0);

}  // namespace telquel
