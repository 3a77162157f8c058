#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json.h"

// The small part of JSON Schema that is needed to parse tool calls: which types an argument may have.
namespace telquel {

using JsonTypes = unsigned;
inline constexpr JsonTypes kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32,
                           kObject = 64;
inline constexpr JsonTypes kNumber = kInteger | kFraction;
inline constexpr JsonTypes kAnyType = 127;

JsonTypes type_of(const Json& value);

// Returns the types that a JSON Schema type name such as "number" stands for, or 0 for an unknown name.
JsonTypes types_named(std::string_view name);

// The part of `root` that a $ref such as "#/$defs/Name" points to. Null for any other reference.
const Json* resolve_reference(const Json& root, std::string_view reference);

// The path to a nested JSON value: the key for each object on the way, and nullopt for each array.
using ValuePath = std::vector<std::optional<std::string>>;

// Returns the types that a tool's `parameters` schema allows for the value at `path`, or for the argument
// `name`. The result may include extra types, but never omits an allowed one.
JsonTypes value_types(const Json& parameters, const ValuePath& path);
JsonTypes parameter_types(const Json& parameters, std::string_view name);

// Whether the top-level "properties" of a tool's `parameters` schema list the argument `name`.
bool declares_parameter(const Json& parameters, std::string_view name);

}  // namespace telquel
