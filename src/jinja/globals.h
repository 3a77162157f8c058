#pragma once

#include "jinja/value.h"

namespace telquel::jinja {

// Returns the global functions that every template can call. The current Sandbox owns them.
Dict make_globals();

// Implements `{% set target.name = value %}`.
void set_in_namespace(const Value& target, std::string_view name, Value value);

}  // namespace telquel::jinja
