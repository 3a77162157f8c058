#pragma once

#include <span>
#include <string_view>

#include "program/program.h"

namespace telquel {

// Drops all but the first `count` layers. What followed the last layer now follows those.
void keep_first_layers(Program& program, int64_t count);

// Rounds the input of each matrix that was calibrated for FP8 inputs. Returns how many were.
int64_t round_fp8_inputs(Program& program);

// Refuses scales that are divisors but are zero or missing, and hashes that leave their table. This is apart
// from building the program, because at that time only the files' headers may be there.
void check_scales(const Program& program, std::string_view origin);

// A NaN in most weights reaches the logits, and is caught there. But the output of a router or an indexer is
// only a choice of experts or keys, which a NaN would silently spoil. So this refuses such weights among
// `nodes`, a part of the program, unless they are all finite.
void check_choosing_weights(const Program& program, std::span<const Node> nodes, std::string_view origin);

// Keeps every value whose name matches `pattern` (see base/glob.h). Returns how many do.
int64_t keep_values(Program& program, std::string_view pattern);

// Makes the trailing nodes run only on the rows that need logits, unless a tap or a cache needs all of their
// rows. In prefill, that saves most of the work of the head and of the last layer's MLP. Call it once, after
// keep_values.
void narrow_to_outputs(Program& program);

// How many of the leading nodes a batch needs if none of its rows wants logits. The nodes after those write
// no cache and no kept value, so a back end may skip them. They include the last layer's attention.
int64_t nodes_needed_without_outputs(const Program& program);

}  // namespace telquel
