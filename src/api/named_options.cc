#include "api/named_options.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "api/option_table.h"
#include "base/error.h"
#include "base/json/cursor.h"

namespace telquel {
namespace {

// `owner` is what the options belong to, for the message about an unknown name.
template <class Options>
Options read_named(const Json& values, std::string_view owner) {
  Options options;
  std::vector<std::string_view> names;
  for (const Option& option : option_table(options)) {
    names.push_back(option.name);
    if (const JsonCursor value = JsonCursor(values, "")[option.name]) option.set(value);
  }
  for (const std::string& name : values.keys) {
    if (std::ranges::count(names, name) > 0) continue;
    fail(ErrorCode::kInvalidArgument, "{} is not an option of {}; those are {}", quote(name), owner,
         fmt::format("{}", fmt::join(names, ", ")));
  }
  return options;
}

}  // namespace

void NamedOptions::set_bool(std::string_view name, bool value) { values_.set(name, value); }

void NamedOptions::set_integer(std::string_view name, int64_t value) { values_.set(name, value); }

void NamedOptions::set_number(std::string_view name, double value) {
  values_.set(name, Json::number(fmt::format("{}", value)));
}

void NamedOptions::set_string(std::string_view name, std::string_view value) { values_.set(name, value); }

void NamedOptions::set_json(std::string_view name, std::string_view json) {
  values_.set(name, Json::parse(json, fmt::format("the option {}", quote(name))));
}

ModelOptions NamedOptions::for_model() const { return read_named<ModelOptions>(values_, "a model"); }

GenerateOptions NamedOptions::for_generation() const {
  return read_named<GenerateOptions>(values_, "a generation");
}

}  // namespace telquel
