#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "checkpoint/quantization.h"

// Each quantiser announces its checkpoints with keys of its own. A reader honours a key, lists it as
// harmless, or doubts it, so no key passes unnoticed.
namespace telquel::quantizers {

void read_auto_round(const Config& config, Quantization& q);
void read_awq(const Config& config, Quantization& q);
void read_compressed_tensors(const Config& config, Quantization& q);
void read_fp8(const Config& config, Quantization& q);
void read_gptq(const Config& config, Quantization& q);
void read_modelopt(const Config& config, Quantization& q);
void read_mxfp4(const Config& config, Quantization& q);

// The keys within compressed-tensors' config_groups, which ModelOpt writes too.
void check_config_groups(const Config& config, Quantization& q);
// The keys that ModelOpt adds, also to a checkpoint that stays labelled fp8.
void check_modelopt_layers(const Config& config, Quantization& q);
// The keys that auto-round adds to the formats of other quantisers.
void check_auto_round_scheme(const Config& config, Quantization& q);

// The lists of keys below are separated by spaces.

// Which modules were quantised, which their tensors tell anyway, and how a loader should hold them.
inline constexpr std::string_view kLoaderKeys =
    "quant_method modules_to_not_convert modules_to_convert ignored_layers ignore exclude_modules dequantize";
extern const std::string_view kAutoRoundKeys;
extern const std::string_view kModelOptKeys;

// Doubts each key of `config` that is not null and is in none of the lists.
void doubt_unknown(const Config& config, std::initializer_list<std::string_view> known, Quantization& q);

// Doubts each of `keys` that is set: these are known to change the model in ways that are not implemented.
void doubt_if_set(const Config& config, std::string_view keys, Quantization& q);

// Doubts the key if it is present and its value, in lower case, does not match `pattern` (see base/glob.h).
void doubt_unless_matches(const Config& config, std::string_view key, std::string_view pattern,
                          Quantization& q);

// The value in lower case, which must be one of `covered`.
std::string covered_text(const Config& config, std::string_view key, std::string_view fallback,
                         std::initializer_list<std::string_view> covered);

void check_bits(const Config& config, std::string_view key, std::initializer_list<int64_t> covered);
void add_group_size(const Config& config, std::string_view key, int64_t fallback, Quantization& q);
void add_block_size(const Config& config, std::string_view key, Quantization& q);

}  // namespace telquel::quantizers
