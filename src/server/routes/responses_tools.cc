#include "server/routes/responses_tools.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "chat/paragraphs.h"
#include "server/routes/custom_tools.h"
#include "server/routes/fields.h"

namespace telquel::server {
namespace {

// Tools that the server would have to run itself. They are dropped rather than rejected, because Codex offers
// them by default and stops on an error.
constexpr auto kHostedTools = std::to_array<std::string_view>({"web_search", "image_generation"});

constexpr size_t kLongestNamespace = 256;  // limited because the name of each of its tools repeats it

std::string joined_name(const std::string& space, const std::string& name) {
  return space + (space.empty() || space.ends_with("__") ? "" : "__") + name;
}

void append_name(std::string& names, std::string_view name) {
  names.append(names.empty() || name.empty() ? "" : ", ").append(name);
}

bool is_search_by(const JsonCursor& tool, std::string_view runner) {
  return tool["type"].text() == ResponseTools::kSearch && tool["execution"].text_or("server") == runner;
}

ResponseTools::Origin read_origin(const JsonCursor& tool, const std::string& space) {
  using ToolKind = ResponseTools::Kind;
  const std::string type = tool["type"].text();
  if (type == ResponseTools::kSearch) return {type, "", ToolKind::kSearch};
  if (type != "function" && type != "custom")
    tool["type"].refuse("use function, custom, namespace or tool_search");
  if (tool["name"].text().empty()) tool["name"].reject("must not be empty");
  return {tool["name"].text(), space, type == "custom" ? ToolKind::kCustom : ToolKind::kFunction};
}

}  // namespace

// This server runs no tool search. So unless the client runs one, every tool is offered from the start.
void ResponseTools::add_initial(const JsonCursor& list) {
  const std::vector<JsonCursor> tools = list.items();
  const bool client_searches =
      std::ranges::any_of(tools, [](const JsonCursor& tool) { return is_search_by(tool, "client"); });
  for (const JsonCursor& tool : tools) add_entry(tool, client_searches);
}

std::string ResponseTools::add(const JsonCursor& list) {
  std::string names;
  for (const JsonCursor& tool : list.items()) append_name(names, add_entry(tool, /*heeds_deferral=*/false));
  return names;
}

void ResponseTools::update(const JsonCursor& change) {
  if (change["replace"]) {
    for (Function& function : functions_) function.is_offered = false;
  }
  for (const JsonCursor& reference : change["remove"].items()) set_offered(reference, false);
  for (const JsonCursor& entry : first_of(change, {"replace", "add"}).items()) {
    if (entry["definition"]) add_entry(entry["definition"], /*heeds_deferral=*/false);
    if (entry["reference"]) set_offered(entry["reference"], true);
  }
}

void ResponseTools::offer(const std::string& function) {
  if (const auto found = indexes_.find(function); found != indexes_.end())
    functions_[found->second].is_offered = true;
}

void ResponseTools::set_offered(const JsonCursor& reference, bool is_offered) {
  const std::string type = reference["type"].text();
  const std::string name = reference["name"].text_or(type);
  const std::string space = type == "namespace" ? name : reference["namespace"].text_or("");
  const std::string start = joined_name(space, type == "namespace" ? "" : name);
  for (auto found = indexes_.lower_bound(start); found != indexes_.end() && found->first.starts_with(start);
       ++found) {
    Function& function = functions_[found->second];
    if (type != "namespace" && found->first != start) break;
    if (function.origin.space == space) function.is_offered = is_offered;
  }
}

std::vector<std::string> ResponseTools::functions() const {
  std::vector<std::string> offered;
  for (const Function& function : functions_) {
    if (function.is_offered) offered.push_back(function.json);
  }
  return offered;
}

std::string ResponseTools::add_entry(const JsonCursor& tool, bool heeds_deferral) {
  const std::string type = tool["type"].text();
  if (std::ranges::count(kHostedTools, type) > 0 || is_search_by(tool, "server")) {
    if (left_out_.find(type) == std::string::npos) append_name(left_out_, type);
    return "";
  }
  accepted_.push(tool.value().written());
  if (type != "namespace") return add_tool(tool, "", "", heeds_deferral);
  // A namespace's description may be long, so it is added only to the description of its first tool.
  std::string description = tool["description"].text_or("");
  const std::string space = tool["name"].text();
  if (space.size() > kLongestNamespace)
    tool["name"].reject(fmt::format("is longer than {} bytes", kLongestNamespace));
  std::string names;
  for (const JsonCursor& member : tool["tools"].items())
    append_name(names, add_tool(member, space, std::exchange(description, {}), heeds_deferral));
  return names;
}

// A tool that is added again keeps its place in the list, so that the prompt's prefix changes as little as
// possible.
std::string ResponseTools::add_tool(const JsonCursor& tool, const std::string& space, std::string description,
                                    bool heeds_deferral) {
  const Origin origin = read_origin(tool, space);
  std::string name = joined_name(origin.space, origin.name);
  const auto [entry, is_new] = indexes_.try_emplace(name, functions_.size());
  if (is_new) functions_.push_back({origin});
  Function& function = functions_[entry->second];
  if (function.origin != origin) tool["name"].reject("is that of another tool");

  append_paragraph(description, tool["description"].text_or(""));
  if (tool["parameters"]) tool["parameters"].object();
  function.json =
      origin.kind == Kind::kCustom
          ? make_custom_tool(name, std::move(description), tool["format"])
          : make_tool(name, description, tool["parameters"].value(), tool["strict"].flag_or(false));
  function.is_offered |= !heeds_deferral || !tool["defer_loading"].flag_or(false);
  return name;
}

std::string ResponseTools::function_name(const JsonCursor& item) {
  return joined_name(item["namespace"].text_or(""), item["name"].text());
}

ResponseTools::Origin ResponseTools::origin_of(const std::string& function) const {
  const auto found = indexes_.find(function);
  return found != indexes_.end() ? functions_[found->second].origin : Origin{function};
}

}  // namespace telquel::server
