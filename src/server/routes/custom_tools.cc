#include "server/routes/custom_tools.h"

#include <algorithm>

#include "base/error.h"
#include "chat/paragraphs.h"
#include "server/routes/fields.h"

namespace telquel::server {

std::string make_custom_tool(std::string_view name, std::string description, const JsonCursor& grammar) {
  static const Json kOneString = Json::parse(
      R"({"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]})", "");
  if (grammar && grammar["type"].text_or("grammar") == "grammar") {
    append_paragraph(description, fmt::format("The input must follow this {} grammar:\n{}",
                                              grammar["syntax"].text(), grammar["definition"].text()));
  }
  return make_tool(name, description, kOneString, /*strict=*/false);
}

std::string custom_tool_arguments(std::string_view input) { return Json::object({{"input", input}}).dump(); }

std::string custom_tool_input(const std::string& arguments) {
  const std::optional<Json> whole = Json::try_parse(arguments);
  if (whole) return (*whole)["input"].is_string() ? (*whole)["input"].text : arguments;
  constexpr size_t kLongestEscape = 12;  // the length of an escaped surrogate pair
  for (size_t dropped = 0; dropped < std::min(kLongestEscape, arguments.size()); ++dropped) {
    const std::optional<Json> closed =
        Json::try_parse(arguments.substr(0, arguments.size() - dropped) + "\"}");
    if (closed) return (*closed)["input"].text;
  }
  return "";
}

}  // namespace telquel::server
