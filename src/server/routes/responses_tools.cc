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

constexpr size_t kLongestNamespace = 256;  // each of its tools repeats it

std::string joined_name(const std::string& space, const std::string& name) {
  return space + (space.empty() || space.ends_with("__") ? "" : "__") + name;
}

void append_name(std::string& names, std::string_view name) {
  names.append(names.empty() ? "" : ", ").append(name);
}

ResponseTools::Origin read_origin(const Place& tool, const std::string& space) {
  using ToolKind = ResponseTools::Kind;
  const std::string type = tool["type"].text();
  if (type == ResponseTools::kSearch) {
    if (tool["execution"].text_or("server") != "client")
      tool["execution"].reject("must be client", ErrorCode::kUnsupported);
    return {type, "", ToolKind::kSearch};
  }
  if (type != "function" && type != "custom")
    tool["type"].refuse("use function, custom, namespace or tool_search");
  if (tool["name"].text().empty()) tool["name"].reject("must not be empty");
  return {tool["name"].text(), space, type == "custom" ? ToolKind::kCustom : ToolKind::kFunction};
}

}  // namespace

std::string ResponseTools::add(const Place& list) {
  std::string names;
  for (const Place& tool : list.items()) {
    const std::string type = tool["type"].text();
    if (std::ranges::count(kHostedTools, type) > 0) {
      if (left_out_.find(type) == std::string::npos) append_name(left_out_, type);
      continue;
    }
    accepted_.push(tool.value());
    if (type != "namespace") {
      append_name(names, add_tool(tool, "", ""));
      continue;
    }
    // What is said of a namespace may be long, so only its first tool says it.
    std::string description = tool["description"].text_or("");
    const std::string space = tool["name"].text();
    if (space.size() > kLongestNamespace)
      tool["name"].reject(fmt::format("is longer than {} bytes", kLongestNamespace));
    for (const Place& member : tool["tools"].items())
      append_name(names, add_tool(member, space, std::exchange(description, {})));
  }
  return names;
}

std::string ResponseTools::add_tool(const Place& tool, const std::string& space, std::string description) {
  static const JsonValue kOneString = JsonValue::parse(
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})", "");
  const Origin origin = read_origin(tool, space);
  std::string function = joined_name(origin.space, origin.name);
  const auto [entry, is_new] = origins_.emplace(function, origin);
  if (entry->second != origin) tool["name"].reject("is that of another tool");
  if (!is_new) return function;

  append_paragraph(description, tool["description"].text_or(""));
  if (const Place format = tool["format"]; format && format["type"].text() == "grammar") {
    append_paragraph(description, fmt::format("The input must follow this {} grammar:\n{}",
                                              format["syntax"].text(), format["definition"].text()));
  }
  if (tool["parameters"]) tool["parameters"].object();
  functions_.push_back(make_tool(function, description,
                                 origin.kind == Kind::kCustom ? kOneString : tool["parameters"].value(),
                                 tool["strict"].flag_or(false)));
  return function;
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
  const std::optional<JsonValue> whole = JsonValue::try_parse(arguments);
  if (whole) return (*whole)["input"].kind == JsonValue::Kind::kString ? (*whole)["input"].text : arguments;
  constexpr size_t kLongestEscape = 12;  // a pair of surrogates
  for (size_t dropped = 0; dropped < std::min(kLongestEscape, arguments.size()); ++dropped) {
    const std::optional<JsonValue> closed =
        JsonValue::try_parse(arguments.substr(0, arguments.size() - dropped) + "\"}");
    if (closed) return (*closed)["input"].text;
  }
  return "";
}

}  // namespace telquel::server
