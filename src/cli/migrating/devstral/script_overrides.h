#pragma once

#include <string>

#include "checkpoint/checkpoint.h"
#include "program/program.h"

// The --set keys that stand for devstral_rdna4.py's environment variables and are not keys of config.json.
// See docs/guides/migrating.md.
namespace telquel::cli {

// Maps the --set key "rope_type" to the config key "rope_scaling.rope_type". Any other key is unchanged.
std::string config_key_for(const std::string& key);

// Applies the --set keys rope_interleaved, embedding_multiplier and zero_point_offset to the built program,
// unless the model has already read a key of that name. A key that applies to no op in this model stays
// unread, so it is later refused as having no effect.
void apply_script_overrides(const Checkpoint& checkpoint, Program& program);

}  // namespace telquel::cli
