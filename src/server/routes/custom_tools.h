#pragma once

#include <string>
#include <string_view>

#include "base/json/cursor.h"

namespace telquel::server {

// Returns the function definition for one of OpenAI's *custom* tools. Such a tool takes free text, so the
// model sees it as a function with one string parameter, "input". `grammar` may be null, or have a `syntax`
// and a `definition`, which are added to the description.
std::string make_custom_tool(std::string_view name, std::string description, const JsonCursor& grammar);
std::string custom_tool_arguments(std::string_view input);
// The inverse of custom_tool_arguments(). Valid JSON without a string "input" is returned unchanged. For
// truncated arguments, it returns as much of the input as they contain.
std::string custom_tool_input(const std::string& arguments);

}  // namespace telquel::server
