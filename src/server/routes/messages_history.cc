#include "server/routes/messages_history.h"

#include <array>
#include <map>
#include <utility>

#include "base/error.h"
#include "chat/paragraphs.h"
#include "server/routes/fields.h"

namespace telquel::server {
namespace {

using Kind = Json::Kind;

struct BuiltInTool {
  std::string_view type;  // the start of the tool's type, without its date suffix
  std::string_view description, schema;
};

// Anthropic's built-in tools. The client runs them, but expects the server to know their parameters.
constexpr auto kBuiltInTools = std::to_array<BuiltInTool>({
    {"bash_", "Runs a command in a shell that lasts between calls, or restarts that shell.",
     R"({"type": "object", "properties": {"command": {"type": "string"}, "restart": {"type": "boolean"}}})"},
    {"text_editor_",
     "Views a file or a folder; creates a file from file_text; replaces old_str, which must occur once, by "
     "new_str; "
     "or inserts insert_text after the line insert_line.",
     R"({"type": "object", "required": ["command", "path"], "properties": {
         "command": {"enum": ["view", "create", "str_replace", "insert"]}, "path": {"type": "string"},
         "view_range": {"type": "array", "items": {"type": "integer"}}, "file_text": {"type": "string"},
         "old_str": {"type": "string"}, "new_str": {"type": "string"},
         "insert_line": {"type": "integer"}, "insert_text": {"type": "string"}}})"},
});

std::string read_tool(const JsonCursor& tool) {
  for (const auto& [type, description, schema] : kBuiltInTools) {
    if (tool["type"].text_or("").starts_with(type))
      return make_tool(tool["name"].text(), description, Json::parse(schema, ""),
                       tool["strict"].flag_or(false));
  }
  if (tool["type"].text_or("custom") != "custom") tool["type"].refuse("only tools with an input_schema are");
  if (tool["name"].text().empty()) tool["name"].reject("must not be empty");
  std::string description = tool["description"].text_or("");
  for (const JsonCursor& example : tool["input_examples"].items())
    append_paragraph(description, "Example input: " + example.object().dump());
  return make_tool(tool["name"].text(), description, tool["input_schema"].object(),
                   tool["strict"].flag_or(false));
}

class HistoryReader {
 public:
  MessagesHistory read(const JsonCursor& body) && {
    read_tools(body["tools"]);
    if (std::string system = read_system(body["system"]); !system.empty())
      messages().push_back({.role = Role::kSystem, .content = std::move(system)});
    const std::vector<JsonCursor> turns = body["messages"].items();
    if (turns.empty()) body["messages"].reject("must be a list of at least one message");
    for (const JsonCursor& turn : turns) read_turn(turn);
    if (const JsonCursor choice = body["tool_choice"]; choice && choice["name"])
      offer(choice["name"].text(), true);
    for (auto& [json, is_offered] : tools_) {
      if (is_offered) history_.tools.push_back(std::move(json));
    }
    return std::move(history_);
  }

 private:
  struct DeclaredTool {
    std::string json;
    bool is_offered;
  };

  std::vector<Message>& messages() { return history_.messages; }

  // A tool with defer_loading is offered to the model only once a tool result refers to it. This server runs
  // no tool search, so if the request asks for server-side search, every tool is offered from the start.
  void read_tools(const JsonCursor& list) {
    bool server_searches = false;
    for (const JsonCursor& tool : list.items()) {
      if (tool["type"].text_or("").starts_with("tool_search_tool")) {
        server_searches = true;
      } else {
        declare(tool, !tool["defer_loading"].flag_or(false));
      }
    }
    for (DeclaredTool& tool : tools_) tool.is_offered |= server_searches;
  }

  void declare(const JsonCursor& tool, bool is_offered) {
    DeclaredTool declared{read_tool(tool), is_offered};
    const auto [entry, is_new] = tool_indexes_.try_emplace(tool["name"].text(), tools_.size());
    (is_new ? tools_.emplace_back() : tools_[entry->second]) = std::move(declared);
  }

  void offer(const std::string& name, bool is_offered) {
    if (const auto found = tool_indexes_.find(name); found != tool_indexes_.end())
      tools_[found->second].is_offered = is_offered;
  }

  void change_tools(const JsonCursor& block) {
    const JsonCursor tool = block["tool"];
    if (tool["definition"]) return declare(tool["definition"], true);
    offer(tool["name"].text_or(""), block["type"].text() == "tool_addition");
  }

  void read_turn(const JsonCursor& turn) {
    const std::string role = turn["role"].text();
    const JsonCursor content = turn["content"];
    if (role != "user" && role != "assistant" && role != "system")
      turn["role"].refuse("use user, assistant or system");
    if (!content.is(Kind::kString) && !content.is(Kind::kArray))
      content.reject("must be a string or a list of blocks");
    if (role == "system") {
      if (std::string text = read_system(content); !text.empty())
        messages().push_back({.role = Role::kSystem, .content = std::move(text)});
    } else if (content.is(Kind::kString)) {
      messages().push_back(
          {.role = role == "user" ? Role::kUser : Role::kAssistant, .content = content.text()});
    } else {
      read_blocks(content, role == "user" ? Role::kUser : Role::kAssistant);
    }
  }

  // Returns the system prompt without the billing line that Claude Code puts first. That line differs in
  // every request, so it would defeat the prefix cache.
  std::string read_system(const JsonCursor& system) {
    std::string text = text_of_content(system);
    if (text.starts_with("x-anthropic-billing-header:"))
      text.erase(0, text.find_first_not_of('\n', text.find('\n')));
    return text;
  }

  // Converts a turn's content blocks to messages. Each tool result becomes a separate message, even inside an
  // assistant's turn, where it comes from a tool that another server ran.
  void read_blocks(const JsonCursor& content, Role role) {
    bool is_open = false;
    const auto message = [&]() -> Message& {
      if (!std::exchange(is_open, true)) messages().push_back({.role = role});
      return messages().back();
    };
    for (const JsonCursor& block : content.items()) {
      const std::string type = block["type"].text();
      if (type.ends_with("tool_result")) {
        messages().push_back(read_result(block));
        is_open = false;
      } else if (role == Role::kAssistant && type == "thinking") {
        append_paragraph(message().reasoning, block["thinking"].text());
      } else if (role == Role::kAssistant && type.ends_with("tool_use")) {
        const JsonCursor input = block["input"];
        message().tool_calls.push_back(
            {block["id"].text(), block["name"].text(),
             input.is(Kind::kObject) ? input.value().dump() : input.text_or("{}")});
      } else {
        append_paragraph(message().content, text_of_block(block));
      }
    }
  }

  Message read_result(const JsonCursor& block) {
    const std::string status = block["status"].text_or("completed");
    const bool failed = block["is_error"].flag_or(false) || status == "failed";
    const std::string prefix = failed ? "Error: " : status == "running" ? "Still running: " : "";
    const std::string type = block["type"].text();
    const bool has_blocks = type == "tool_result" || type == "mcp_tool_result";
    return {.role = Role::kTool,
            .content =
                prefix + (has_blocks ? text_of_content(block["content"]) : text_of_record(block["content"])),
            .tool_call_id = block["tool_use_id"].text()};
  }

  // The results of server-side tools have many shapes, so the model is shown their JSON.
  std::string text_of_record(const JsonCursor& record) {
    if (record.is(Kind::kObject)) {
      if (record["content"].value()["type"].text == "document") return text_of_block(record["content"]);
      for (const JsonCursor& reference : record["tool_references"].items()) text_of_block(reference);
    }
    return readable_json(record.value());
  }

  std::string text_of_content(const JsonCursor& content) {
    if (content.is(Kind::kString)) return content.text();
    std::string text;
    for (const JsonCursor& block : content.items()) append_paragraph(text, text_of_block(block));
    return text;
  }

  std::string text_of_block(const JsonCursor& block) {
    const std::string type = block["type"].text();
    if (type == "text") return block["text"].text();
    if (type == "document" || type == "search_result") return text_of_document(block);
    if (type == "browser_state") return readable_json(block.value());
    if (std::optional<std::string> placeholder = history_.media.replace(type)) return *placeholder;
    if (type == "tool_reference") {
      offer(block["tool_name"].text(), true);
      return "This tool is available: " + block["tool_name"].text();
    }
    if (type == "compaction") {
      for (const JsonCursor& change : block["tool_changes"].items()) change_tools(change);
      return block["content"].text_or("");
    }
    // Blocks of type redacted_thinking, fallback and mcp_tool_listing are skipped, since only the server that
    // wrote them can read them.
    if (type == "tool_addition" || type == "tool_removal") {
      change_tools(block);
    } else if (type != "redacted_thinking" && type != "fallback" && type != "mcp_tool_listing") {
      block["type"].refuse("it is not a block that can stand here");
    }
    return "";
  }

  std::string text_of_document(const JsonCursor& block) {
    const JsonCursor source = block["source"];
    std::string text = block["title"].text_or("");
    append_paragraph(text, source.is(Kind::kString) ? source.text() : block["context"].text_or(""));
    if (source.is(Kind::kString)) {  // a search result's source is a string
      append_paragraph(text, text_of_content(block["content"]));
    } else if (const std::string type = source["type"].text(); type == "text" || type == "content") {
      append_paragraph(text, text_of_content(source[type == "text" ? "data" : "content"]));
    } else {
      append_paragraph(text, *history_.media.replace("file"));
    }
    return text;
  }

  MessagesHistory history_;
  std::vector<DeclaredTool> tools_;
  std::map<std::string, size_t> tool_indexes_;  // by name
};

}  // namespace

MessagesHistory read_messages_history(const JsonCursor& body) { return HistoryReader().read(body); }

}  // namespace telquel::server
