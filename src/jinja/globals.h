#pragma once

#include "jinja/value.h"

namespace telquel::jinja {

// The functions that every template can call. They belong to the current Sandbox.
Dict make_globals();

// Implements `{% set target.name = value %}`.
void set_in_namespace(const Value& target, std::string_view name, Value value);

}  // namespace telquel::jinja
