#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "chat/reply/reply_parser.h"

namespace telquel {

// Collects what the readers find, as events and as a message. It takes marked text.
class ReplyBuilder {
 public:
  explicit ReplyBuilder(std::vector<std::string> used_ids) : used_ids_(std::move(used_ids)) {}

  void add_reasoning(std::string_view text);
  // Space that touches a call, and has no other content beside it, is dropped.
  void add_content(std::string_view text);

  // `id` is the model's own, and is kept if it is well-formed and new.
  void start_call(std::string_view name, std::string_view id = {});
  void add_arguments(std::string_view text);
  // Does nothing, and returns false, unless the arguments are a JSON object.
  bool end_call();

  void finish();

  std::vector<ReplyEvent> take_events() { return std::exchange(events_, {}); }
  const Message& message() const { return message_; }

 private:
  void add(ReplyEvent::Kind kind, std::string_view marked, std::string& whole);

  std::vector<std::string> used_ids_;
  Message message_{.role = Role::kAssistant};
  std::vector<ReplyEvent> events_;
  std::string blank_;
  bool in_content_ = false;
};

}  // namespace telquel
