#pragma once

#include <string>
#include <string_view>

#include "base/json/cursor.h"

namespace telquel::server {

// A custom tool takes free text, and the model sees it as a function of one string. `grammar` may be null, or
// have a `syntax` and a `definition`, which are shown to the model.
std::string make_custom_tool(std::string_view name, std::string description, const JsonCursor& grammar);
std::string custom_tool_arguments(std::string_view input);
// The inverse of custom_tool_arguments(). Valid JSON without a string "input" is returned as it is. Arguments
// that were cut off give as much of the input as they hold.
std::string custom_tool_input(const std::string& arguments);

}  // namespace telquel::server
