#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/cursor.h"
#include "base/json/json.h"

namespace telquel::server {

// The tools of a Responses request. A model knows only functions in one list, so a tool in a namespace gets a
// longer name, and a custom tool, whose input is free text, becomes a function of one string.
class ResponseTools {
 public:
  enum class Kind { kFunction, kCustom, kSearch };  // kSearch: a search for more tools, run by the client

  struct Origin {
    std::string name;
    std::string space;  // its namespace; may be empty
    Kind kind = Kind::kFunction;
    bool operator==(const Origin&) const = default;
  };

  static constexpr std::string_view kSearch = "tool_search";

  // The request's own tools. One with defer_loading is offered only once the client's search has found it.
  void add_initial(const JsonCursor& list);
  // Offers these tools to the model, and returns their function names, separated by commas.
  std::string add(const JsonCursor& list);
  // Applies the `tools` of a configuration_update item.
  void update(const JsonCursor& change);
  void offer(const std::string& function);

  std::vector<std::string> functions() const;                // those that are offered, as Conversation::tools
  const Json& accepted() const { return accepted_; }         // as the request spelt them
  const std::string& left_out() const { return left_out_; }  // the dropped tools' types, comma-separated

  // The function name by which the model knows the tool that an item or a tool_choice names.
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
