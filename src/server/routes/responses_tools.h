#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/place.h"
#include "server/json_text.h"

namespace telquel::server {

// The tools of a Responses request. A model knows only functions in one list, so a tool in a namespace gets a
// longer name, and a custom tool, whose input is free text, becomes a function of one string.
class ResponseTools {
 public:
  enum class Kind { kFunction, kCustom, kSearch };  // the client searches, and answers with more tools

  struct Origin {
    std::string name;
    std::string space;  // may be empty
    Kind kind = Kind::kFunction;
    bool operator==(const Origin&) const = default;
  };

  static constexpr std::string_view kSearch = "tool_search";

  // Returns the functions' names, separated by commas. A tool that is there already stays as it is.
  std::string add(const Place& list);

  const std::vector<std::string>& functions() const { return functions_; }  // as Conversation::tools
  const JsonText& accepted() const { return accepted_; }                    // as the request spelt them
  const std::string& left_out() const { return left_out_; }                 // types, separated by commas

  // What the model calls the tool that an item or a choice names.
  static std::string function_name(const Place& item);
  // The inverse. The model may call a function that does not exist.
  Origin origin_of(const std::string& function) const;

  static std::string arguments_of(std::string_view custom_input);
  // Arguments that have not that form are the input themselves. If they are cut off, so is the input.
  static std::string input_of(const std::string& arguments);

 private:
  std::string add_tool(const Place& tool, const std::string& space, std::string description);

  std::vector<std::string> functions_;
  std::map<std::string, Origin> origins_;
  JsonText accepted_ = array();
  std::string left_out_;
};

}  // namespace telquel::server
