#pragma once

#include <optional>
#include <string>

#include "chat/reply/reply_text.h"

namespace telquel {

// A tag of any format's calls, however it is spelt: <function=a>, <invoke name="a">, </｜DSML｜paramter>.
struct Tag {
  enum class Kind {
    kNone,       // no tag
    kBlock,      // encloses calls, as <tool_call> does
    kCall,       // encloses one call; the opening tag names the tool
    kParameter,  // encloses one argument; the opening tag names its key
    kOther,
  };

  Kind kind = Kind::kNone;
  size_t size = 0;  // in marked text
  std::string word, name;
  bool closes = false;
  bool is_empty = false;  // <invoke name="a"/>
  bool is_dsml = false;
  bool has_marker = false;        // it holds a marker token, and not just text that spells one
  bool has_attribute = false;     // name="a", unlike Qwen's =a
  std::optional<bool> is_string;  // DSML's attribute string="true" or "false"

  bool opens(Kind wanted) const { return kind == wanted && !closes; }
};

// The tag that starts `offset` bytes ahead. Nothing while more text could change the answer.
std::optional<Tag> peek_tag(const ReplyText& text, size_t offset = 0);

// The same after any space, which then counts in its size.
std::optional<Tag> peek_next_tag(const ReplyText& text, size_t offset = 0);

}  // namespace telquel
