#pragma once

#include <span>
#include <string_view>

#include "program/program.h"

namespace telquel {

// Drops all but the first `count` layers. What followed the last layer now follows those.
void keep_first_layers(Program& program, int64_t count);

// Rounds the input of each matrix that was calibrated for FP8 inputs. Returns how many were.
int64_t round_fp8_inputs(Program& program);

// Refuses scales that cannot be divided by. Building a program does not, as it may have only the headers.
void check_scales(const Program& program, std::string_view origin);

// A NaN in most weights reaches the logits, and is caught there. But a router or an indexer only chooses, and
// a NaN in its weights would just spoil the choice. This refuses such weights among `nodes`, a part of the
// program, unless they are all finite.
void check_choosing_weights(const Program& program, std::span<const Node> nodes, std::string_view origin);

// Keeps every value whose name matches `pattern` (see base/glob.h). Returns how many do.
int64_t keep_values(Program& program, std::string_view pattern);

// Runs each trailing node on the output rows alone, unless a tap or the state needs all of its rows.
// In a prompt, that spares the head and the last layer's MLP. Call it once, after keep_values.
void narrow_to_outputs(Program& program);

}  // namespace telquel
