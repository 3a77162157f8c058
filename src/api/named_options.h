#pragma once

#include <string_view>

#include "base/json/json_value.h"
#include "telquel/options.h"

namespace telquel {

// Options by name, as the C and Python libraries take them; docs/reference/options.md lists them.
class NamedOptions {
 public:
  void set_bool(std::string_view name, bool value);
  void set_integer(std::string_view name, int64_t value);
  void set_number(std::string_view name, double value);
  void set_string(std::string_view name, std::string_view value);  // any bytes, since it may be a path
  void set_json(std::string_view name, std::string_view json);

  // These throw kInvalidArgument for an unknown name, or a value of the wrong kind.
  ModelOptions for_model() const;
  GenerateOptions for_generation() const;

 private:
  JsonValue values_ = JsonValue::object();
};

}  // namespace telquel
