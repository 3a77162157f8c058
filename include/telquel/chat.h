#pragma once

#include <optional>
#include <string>
#include <vector>

namespace telquel {

// A chat format that has no kDeveloper or kLatestReminder role treats such a message as a system message.
enum class Role { kSystem, kUser, kAssistant, kTool, kDeveloper, kLatestReminder };

struct ToolCall {
  std::string id;  // pairs the call with its result; may be empty
  std::string name;
  std::string arguments;  // a JSON object; broken JSON, as in a reply that was cut off, is kept as text
};

struct Message {
  Role role = Role::kUser;
  std::string content;
  std::string reasoning;             // assistant only; comes before the content
  std::vector<ToolCall> tool_calls;  // assistant only; come after the content
  std::string tool_call_id;          // tool results only: the id of the call that it answers
  std::string name;                  // the name of the tool or the speaker; may be empty

  // Few chat formats support the fields below, and the others refuse them: see docs/guides/chat.md.
  std::vector<std::string> tools;  // offered by a system or developer message; as in Conversation::tools
  std::string response_format;     // a JSON schema for replies, set by a system or developer message
  std::string task;  // asks for a short answer of this kind, such as "title", instead of a reply
};

// All text is UTF-8. Text that looks like one of the model's control tokens, such as <|im_end|>, is encoded
// as plain text. JSON values are held as strings, because the order of their keys affects the prompt.
struct Conversation {
  std::vector<Message> messages;
  // Each is {"type": "function", "function": {"name": ..., "description": ..., "parameters": ...}}.
  std::vector<std::string> tools;
  bool open_reply = true;  // end the prompt with the start of the assistant's turn
  std::string variables;   // empty, or a JSON object for the chat format: {"enable_thinking": false}
  // Whether a final assistant message is left open, so that the model writes the rest of it. If this is not
  // set, Model::chat continues such a message, and Model::encode closes it.
  std::optional<bool> continue_final_message;
};

}  // namespace telquel
