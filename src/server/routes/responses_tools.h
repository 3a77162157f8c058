#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/cursor.h"
#include "base/json/json.h"

namespace telquel::server {

// The tools of a request to OpenAI's Responses API. A model sees only a flat list of functions, so a tool in
// a namespace gets the namespace as a prefix, and a custom tool, whose input is free text, becomes a function
// with one string parameter.
class ResponseTools {
 public:
  enum class Kind { kFunction, kCustom, kSearch };  // kSearch: a search for more tools, run by the client

  struct Origin {
    std::string name;
    std::string space;  // the tool's namespace; may be empty
    Kind kind = Kind::kFunction;
    bool operator==(const Origin&) const = default;
  };

  static constexpr std::string_view kSearch = "tool_search";

  // Adds the request's top-level tools. If the client runs a tool search, a tool with defer_loading is
  // offered to the model only once the search has found it.
  void add_initial(const JsonCursor& list);
  // Offers these tools to the model, and returns their function names, separated by commas.
  std::string add(const JsonCursor& list);
  // Applies the `tools` of a configuration_update item.
  void update(const JsonCursor& change);
  void offer(const std::string& function);

  std::vector<std::string> functions() const;                // the offered tools, for Conversation::tools
  const Json& accepted() const { return accepted_; }         // the kept tools, as the request gave them
  const std::string& left_out() const { return left_out_; }  // the dropped tools' types, comma-separated

  // Returns the function name that the model sees for the tool named by an input item or a tool_choice.
  static std::string function_name(const JsonCursor& item);
  // The inverse of function_name(). An unknown name, which the model may invent, counts as a plain function.
  Origin origin_of(const std::string& function) const;

 private:
  struct Function {
    Origin origin;
    std::string json;
    bool is_offered = false;
  };

  std::string add_entry(const JsonCursor& tool, bool heeds_deferral);
  std::string add_tool(const JsonCursor& tool, const std::string& space, std::string description,
                       bool heeds_deferral);
  void set_offered(const JsonCursor& reference, bool is_offered);

  std::vector<Function> functions_;
  std::map<std::string, size_t> indexes_;  // by the function's name
  Json accepted_ = Json::array();
  std::string left_out_;
};

}  // namespace telquel::server
