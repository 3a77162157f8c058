#pragma once

#include <string_view>

#include "base/json/json.h"
#include "telquel/options.h"

namespace telquel {

// Option values by name, as the C and Python libraries collect them. They are checked against the table of
// options (api/option_table.h) only when it is known whether they are for a model or for a generation.
class NamedOptions {
 public:
  void set_bool(std::string_view name, bool value);
  void set_integer(std::string_view name, int64_t value);
  void set_number(std::string_view name, double value);
  void set_string(std::string_view name, std::string_view value);  // any bytes, since it may be a path
  void set_json(std::string_view name, std::string_view json);

  // These throw kInvalidArgument for an unknown name, or a value of the wrong type or out of range.
  ModelOptions for_model() const;
  GenerateOptions for_generation() const;

 private:
  Json values_ = Json::object();
};

}  // namespace telquel
