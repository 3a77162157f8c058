#pragma once

#include <string_view>

#include "program/program.h"

namespace telquel {

// Keeps every value whose name matches `pattern`, where * stands for any text. Returns how many do.
int64_t keep_values(Program& program, std::string_view pattern);

// Runs each trailing node on the output rows alone, unless a tap or the state needs all of its rows.
// In a prompt, that spares the head and the last layer's MLP. Call it once, after keep_values.
void narrow_to_outputs(Program& program);

}  // namespace telquel
