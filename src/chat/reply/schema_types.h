#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"

// The little that reading a reply needs to know of JSON Schema.
namespace telquel {

using JsonTypes = unsigned;
inline constexpr JsonTypes kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32,
                           kObject = 64;
inline constexpr JsonTypes kNumber = kInteger | kFraction;
inline constexpr JsonTypes kAnyType = 127;

JsonTypes type_of(const Json& value);

// What the keyword "type" means by `name`; 0 if nothing.
JsonTypes types_named(std::string_view name);

// The part of `root` that a $ref such as "#/$defs/Name" points to. Null for any other reference.
const Json* resolve_reference(const Json& root, std::string_view reference);

// The way to a value inside another: a key for each object, and nothing for each array.
using ValuePath = std::vector<std::optional<std::string>>;

// At least the types that a tool's `parameters` allow for the value at `path`, or for the argument `name`.
JsonTypes value_types(const Json& parameters, const ValuePath& path);
JsonTypes parameter_types(const Json& parameters, std::string_view name);

// Whether a tool's `parameters` list the argument `name` among their own properties.
bool declares_parameter(const Json& parameters, std::string_view name);

}  // namespace telquel
