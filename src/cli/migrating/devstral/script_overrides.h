#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "program/program.h"

// The --set keys that stand for devstral_rdna4.py's environment variables and are not keys of config.json.
// See docs/guides/migrating.md.
namespace telquel::cli {

// Returns the config's own key for `rope_type`, and any other key as it is.
std::string config_key_for(const std::string& key);

// Applies rope_interleaved, embedding_multiplier and zero_point_offset, unless the model has read a key of
// that name itself. A key that finds nothing to change stays unread, so it is refused later.
void apply_script_overrides(const Checkpoint& checkpoint, Program& program);

}  // namespace telquel::cli
