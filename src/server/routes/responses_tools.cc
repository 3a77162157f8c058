#include "server/routes/responses_tools.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "chat/paragraphs.h"
#include "server/routes/fields.h"

namespace telquel::server {
namespace {

// Codex offers these, which the server would have to run, without its user asking, and stops if they are
// refused.
constexpr auto kHostedTools = std::to_array<std::string_view>({"web_search", "image_generation"});

std::string joined_name(const std::string& space, const std::string& name) {
  return space + (space.empty() || space.ends_with("__") ? "" : "__") + name;
}

}  // namespace

void ResponseTools::add(const Place& list) {
  for (const Place& tool : list.items()) {
    const std::string type = tool["type"].text();
    if (std::ranges::count(kHostedTools, type) > 0) {
      if (left_out_.find(type) == std::string::npos) left_out_ += (left_out_.empty() ? "" : ", ") + type;
      continue;
    }
    accepted_.push(tool.value());
    if (type != "namespace") {
      add_tool(tool, "", "");
      continue;
    }
    // What is said of a namespace may be long, so only its first tool says it.
    std::string description = tool["description"].text_or("");
    for (const Place& member : tool["tools"].items())
      add_tool(member, tool["name"].text(), std::exchange(description, {}));
  }
}

void ResponseTools::add_tool(const Place& tool, const std::string& space, std::string description) {
  static const JsonValue kOneString = JsonValue::parse(
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})", "");
  const std::string type = tool["type"].text();
  if (type != "function" && type != "custom") tool["type"].refuse("use function, custom or namespace");
  const Origin origin{tool["name"].text(), space, type == "custom"};
  const std::string function = joined_name(space, origin.name);
  if (origin.name.empty()) tool["name"].reject("must not be empty");
  if (!origins_.emplace(function, origin).second) tool["name"].reject("is that of an earlier tool");

  append_paragraph(description, tool["description"].text_or(""));
  if (const Place format = tool["format"]; format && format["type"].text() == "grammar") {
    append_paragraph(description, fmt::format("The input must follow this {} grammar:\n{}",
                                              format["syntax"].text(), format["definition"].text()));
  }
  if (tool["parameters"]) tool["parameters"].object();
  functions_.push_back(make_tool(function, description,
                                 origin.is_custom ? kOneString : tool["parameters"].value(),
                                 tool["strict"].flag_or(false)));
}

std::string ResponseTools::function_name(const Place& item) {
  return joined_name(item["namespace"].text_or(""), item["name"].text());
}

ResponseTools::Origin ResponseTools::origin_of(const std::string& function) const {
  const auto found = origins_.find(function);
  return found != origins_.end() ? found->second : Origin{function};
}

std::string ResponseTools::arguments_of(std::string_view custom_input) {
  JsonValue arguments = JsonValue::object();
  arguments.set("input", JsonValue::string(custom_input));
  return arguments.dump();
}

std::string ResponseTools::input_of(const std::string& arguments) {
  const JsonValue parsed = JsonValue::try_parse(arguments).value_or(JsonValue());
  return parsed["input"].kind == JsonValue::Kind::kString ? parsed["input"].text : arguments;
}

}  // namespace telquel::server
