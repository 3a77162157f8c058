#include "server/routes/responses_history.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "chat/paragraphs.h"
#include "chat/roles.h"
#include "server/routes/custom_tools.h"
#include "server/routes/fields.h"

namespace telquel::server {
namespace {

using Kind = Json::Kind;

// Calls of tools that another server ran itself. The item holds its own result, so no output item follows.
constexpr auto kSelfContainedCalls = std::to_array<std::string_view>(
    {"code_interpreter_call", "file_search_call", "image_generation_call", "mcp_call", "web_search_call"});
constexpr auto kResultKeys =
    std::to_array<std::string_view>({"error", "output", "outputs", "result", "results"});
constexpr auto kBookkeepingKeys = std::to_array<std::string_view>({"call_id", "id", "status", "type"});

bool is_listed(std::span<const std::string_view> list, std::string_view name) {
  return std::ranges::count(list, name) > 0;
}

// Returns some of a call item's members as JSON: the result's members if `of_result`, else the arguments.
std::string members_of(const JsonCursor& item, bool of_result) {
  Json chosen = Json::object();
  for (size_t i = 0; i < item.value().keys.size(); ++i) {
    const std::string& key = item.value().keys[i];
    if (is_listed(kBookkeepingKeys, key) || is_listed(kResultKeys, key) != of_result) continue;
    chosen.set(key, item.value().items[i]);
  }
  return readable_json(chosen);
}

std::string call_id_of(const JsonCursor& item) { return first_of(item, {"call_id", "id"}).text_or(""); }

class InputReader {
 public:
  ResponsesHistory read(const JsonCursor& body) && {
    history_.tools.add_initial(body["tools"]);
    if (std::string instructions = body["instructions"].text_or(""); !instructions.empty())
      say(Role::kSystem, std::move(instructions));
    const JsonCursor input = body["input"];
    if (input.is(Kind::kString)) {
      say(Role::kUser, input.text());
    } else {
      if (!input.is(Kind::kArray)) input.reject("must be a string or a list of items");
      for (const JsonCursor& item : input.items()) read_item(item);
    }
    return std::move(history_);
  }

 private:
  void say(Role role, std::string text) {
    history_.messages.push_back({.role = role, .content = std::move(text)});
  }

  // An assistant's turn arrives as separate items for its reasoning, its text and each call, which are merged
  // into one message.
  Message& assistant_turn() {
    if (history_.messages.empty() || history_.messages.back().role != Role::kAssistant)
      say(Role::kAssistant, "");
    return history_.messages.back();
  }

  void add_call(const JsonCursor& item, std::string name, std::string arguments) {
    assistant_turn().tool_calls.push_back({call_id_of(item), std::move(name), std::move(arguments)});
  }

  void add_result(const JsonCursor& item, std::string text) {
    say(Role::kTool, std::move(text));
    history_.messages.back().tool_call_id = call_id_of(item);
  }

  std::string text_of_parts(const JsonCursor& content) {
    if (content.is(Kind::kString)) return content.text();
    std::string text;
    for (const JsonCursor& part : content.items()) {
      const std::string type = part["type"].text();
      const std::optional<std::string> placeholder = history_.media.replace(type);
      if (!placeholder && type != "text" && type != "refusal" && !type.ends_with("_text"))
        part["type"].refuse("it is neither text nor media");
      append_paragraph(text,
                       placeholder ? *placeholder : part[type == "refusal" ? "refusal" : "text"].text());
    }
    return text;
  }

  void read_message(const JsonCursor& item) {
    const std::optional<Role> role = find_role(item["role"].text());
    if (!role || role == Role::kTool) item["role"].refuse("use system, developer, user or assistant");
    if (!item["content"]) item["content"].reject("is missing");
    std::string text = text_of_parts(item["content"]);
    role == Role::kAssistant ? append_paragraph(assistant_turn().content, text) : say(*role, std::move(text));
  }

  void read_item(const JsonCursor& item) {
    const std::string type = item["type"].text_or("message");
    if (type == "message") {
      read_message(item);
    } else if (type == "reasoning") {
      const std::string text = text_of_parts(item["content"]);
      append_paragraph(assistant_turn().reasoning, text.empty() ? text_of_parts(item["summary"]) : text);
    } else if (type == "function_call") {
      add_call(item, ResponseTools::function_name(item), item["arguments"].text_or("{}"));
    } else if (type == "custom_tool_call") {
      add_call(item, ResponseTools::function_name(item), custom_tool_arguments(item["input"].text()));
    } else if (type == "function_call_output" || type == "custom_tool_call_output") {
      add_result(item, text_of_parts(item["output"]));
    } else if (type == "tool_search_call") {
      add_call(item, std::string(ResponseTools::kSearch), item["arguments"].value().dump());
    } else if (type == "tool_search_output") {
      const std::string found = history_.tools.add(item["tools"]);
      add_result(item, found.empty() ? "No tools were found." : "These tools are available: " + found);
    } else if (type == "additional_tools") {
      history_.tools.add(item["tools"]);
    } else if (type == "configuration_update") {
      read_update(item);
    } else {
      read_foreign_item(item, type);
    }
  }

  void read_update(const JsonCursor& item) {
    if (item["reasoning"] && item["reasoning"]["effort"]) history_.effort = item["reasoning"]["effort"];
    if (item["text"]) history_.format = item["text"]["format"];
    if (item["tools"]) history_.tools.update(item["tools"]);
  }

  // A history that began on another server may contain calls of built-in tools that this server lacks. Each
  // becomes a call of a function named after the item's type.
  void read_foreign_item(const JsonCursor& item, const std::string& type) {
    if (type == "current_time_reminder") {
      say(Role::kDeveloper, "The current time is " + item["current_time"].text());
    } else if (type.ends_with("_call") || type == "program") {
      add_call(item, type.substr(0, type.rfind("_call")), members_of(item, /*of_result=*/false));
      if (is_listed(kSelfContainedCalls, type)) add_result(item, text_of_result(item, type));
    } else if (type.ends_with("_output")) {
      add_result(item, text_of_result(item, type));
    } else if (type == "item_reference") {
      item["type"].refuse(kNothingKept);
    } else if (!type.starts_with("mcp_") && type != "reasoning_deadline") {  // these two are skipped
      item["type"].refuse("use messages, reasoning, and calls with their output");
    }
  }

  std::string text_of_result(const JsonCursor& item, std::string_view type) {
    if (type == "image_generation_call" || type == "computer_call_output")
      return *history_.media.replace("image");
    if (type == "video_read_call_output" && !item["output"].is(Kind::kString))
      return *history_.media.replace("video_url");
    const std::string text =
        item["output"].is(Kind::kString) ? item["output"].text() : members_of(item, /*of_result=*/true);
    return item["status"].text_or("") == "failed" ? "Error: " + text : text;
  }

  ResponsesHistory history_;
};

}  // namespace

ResponsesHistory read_responses_history(const JsonCursor& body) { return InputReader().read(body); }

}  // namespace telquel::server
