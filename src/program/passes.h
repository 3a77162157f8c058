#pragma once

#include <span>
#include <string_view>

#include "program/program.h"

namespace telquel {

// Drops all but the first `count` layers. The final norm and the head then read the last remaining layer.
void keep_first_layers(Program& program, int64_t count);

// Makes the program round the input of each matrix that was calibrated for FP8 activations. Returns the
// number of such matrices.
int64_t round_fp8_inputs(Program& program);

// Declares the keys and values of dense and sliding-window attention as int8 (CacheInfo::is_int8), and
// returns whether there are any. Keys have outlier channels, which would leave few bits for the others. So
// each head of the keys and of the queries first goes through a Hadamard transform, which spreads an outlier
// over all channels and, being orthonormal, leaves the scores as they are.
bool quantise_kv_cache(Program& program);

// Throws if a quantisation scale that is used as a divisor is zero or missing, or if an n-gram hash could
// point outside its table. This is separate from building the program, when only the files' headers may have
// been downloaded.
void check_scales(const Program& program, std::string_view origin);

// Throws if a weight among `nodes` feeds only a router or an indexer, and is not finite. A NaN in any other
// weight reaches the logits and is caught there, but here it would silently corrupt the choice of experts or
// keys.
void check_choosing_weights(const Program& program, std::span<const Node> nodes, std::string_view origin);

// Marks each value whose name matches `pattern` (see base/glob.h) as kept, so that it can be read after a
// step. Returns the number of matches.
int64_t keep_values(Program& program, std::string_view pattern);

// Makes the trailing nodes run only on the rows that need logits, unless a tap or a cache needs all of their
// rows. In prefill, that saves most of the work of the head and of the last layer's MLP. Call it once, after
// keep_values.
void narrow_to_outputs(Program& program);

// How many of the leading nodes a batch needs if none of its rows wants logits. The nodes after those write
// no cache and no kept value, so a back end may skip them. They include the last layer's attention.
int64_t nodes_needed_without_outputs(const Program& program);

}  // namespace telquel
