#include "chat/reply/schema_types.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>
#include <utility>

namespace telquel {
namespace {

using Kind = Json::Kind;

// Decodes one segment of a $ref: first its percent-encoding, then the JSON pointer escapes ~0 and ~1.
std::string unescape(std::string_view step) {
  std::string name;
  for (size_t i = 0; i < step.size(); ++i) {
    unsigned byte = 0;
    const bool is_escape = step[i] == '%' && i + 2 < step.size() &&
                           std::from_chars(&step[i + 1], &step[i + 1] + 2, byte, 16).ptr == &step[i + 1] + 2;
    name += is_escape ? static_cast<char>(byte) : step[i];
    if (is_escape) i += 2;
  }
  for (size_t i = 0; i + 1 < name.size(); ++i) {
    if (name[i] == '~' && (name[i + 1] == '0' || name[i + 1] == '1'))
      name.replace(i, 2, name[i + 1] == '0' ? "~" : "/");
  }
  return name;
}

class TypeFinder {
 public:
  explicit TypeFinder(const Json& root) : root_(root) {}

  // Returns the types that `schema` allows for the value at `path`. An empty path means the value itself.
  JsonTypes find(const Json& schema, std::span<const ValuePath::value_type> path) {
    if (!schema.is_object() || --steps_left_ < 0) return kAnyType;
    JsonTypes types = own_types(schema);
    if (!path.empty())
      types =
          (types & (path[0] ? kObject : kArray)) != 0 ? find(part_of(schema, path[0]), path.subspan(1)) : 0;
    if (const Json* target = resolve_reference(root_, schema["$ref"].text)) types &= find(*target, path);
    for (const Json& part : schema["allOf"].items) types &= find(part, path);
    for (const char* keyword : {"anyOf", "oneOf"}) {
      JsonTypes any = schema[keyword].items.empty() ? kAnyType : 0;
      for (const Json& branch : schema[keyword].items) any |= find(branch, path);
      types &= any;
    }
    return path.empty() && schema["nullable"].text == "true" ? types | kNull : types;
  }

 private:
  // Returns the subschema for the member `key`, or for an array's items if there is no key. Returns a JSON
  // null if the subschema depends on a pattern or an index.
  static const Json& part_of(const Json& schema, const std::optional<std::string>& key) {
    static const Json unknown;
    if (!key) return schema["prefixItems"].is_null() ? schema["items"] : unknown;
    if (declares_parameter(schema, *key)) return schema["properties"][*key];
    return schema["patternProperties"].is_null() ? schema["additionalProperties"] : unknown;
  }

  static JsonTypes own_types(const Json& schema) {
    JsonTypes types = types_named(schema["type"].text);
    for (const Json& name : schema["type"].items) types |= types_named(name.text);
    if (types != 0) return types;
    for (const Json& value : schema["enum"].items) types |= type_of(value);
    if (!schema["const"].is_null()) types |= type_of(schema["const"]);
    return types != 0 ? types : kAnyType;
  }

  const Json& root_;
  int steps_left_ = 256;  // bounds the work, since references may form a cycle
};

}  // namespace

JsonTypes type_of(const Json& value) {
  if (value.kind == Kind::kNumber) {
    double number = 0;
    std::from_chars(value.text.data(), value.text.data() + value.text.size(), number);
    return number == std::floor(number) ? kInteger : kFraction;
  }
  constexpr std::array kByKind = {kNull, kBoolean, kNumber, kString, kArray, kObject};
  return kByKind.at(static_cast<size_t>(value.kind));
}

JsonTypes types_named(std::string_view name) {
  constexpr auto kNames = std::to_array<std::pair<std::string_view, JsonTypes>>({{"null", kNull},
                                                                                 {"boolean", kBoolean},
                                                                                 {"integer", kInteger},
                                                                                 {"number", kNumber},
                                                                                 {"string", kString},
                                                                                 {"array", kArray},
                                                                                 {"object", kObject}});
  const auto found = std::ranges::find_if(kNames, [&](const auto& entry) { return entry.first == name; });
  return found != kNames.end() ? found->second : 0;
}

const Json* resolve_reference(const Json& root, std::string_view reference) {
  if (reference != "#" && !reference.starts_with("#/")) return nullptr;
  const Json* value = &root;
  for (reference.remove_prefix(1); !reference.empty();) {
    const std::string_view step = reference.substr(1, reference.find('/', 1) - 1);
    reference.remove_prefix(step.size() + 1);
    size_t index = std::ranges::find(value->keys, unescape(step)) - value->keys.begin();
    if (value->is_array() &&
        (step.empty() || std::from_chars(step.data(), step.data() + step.size(), index) !=
                             std::from_chars_result{step.data() + step.size(), std::errc()}))
      return nullptr;
    if (index >= value->items.size()) return nullptr;
    value = &value->items[index];
  }
  return value;
}

JsonTypes value_types(const Json& parameters, const ValuePath& path) {
  // The arguments as a whole are an object, whatever their schema says. If the schema allows no type at
  // `path`, any type is accepted.
  if (path.empty() && !parameters.is_null()) return kObject;
  const JsonTypes types = TypeFinder(parameters).find(parameters, path);
  return types != 0 ? types : kAnyType;
}

JsonTypes parameter_types(const Json& parameters, std::string_view name) {
  return value_types(parameters, {std::string(name)});
}

bool declares_parameter(const Json& parameters, std::string_view name) {
  return parameters["properties"].contains(name);
}

}  // namespace telquel
