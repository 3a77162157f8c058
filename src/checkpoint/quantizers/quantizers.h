#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "checkpoint/quantization.h"

// These functions read each quantiser's config keys. So that no key is silently ignored, a reader must
// implement the key, list it as harmless, or record a doubt (a problem that stops the model from running
// without --force; see Checkpoint::doubt).
namespace telquel::quantizers {

void read_auto_round(const Config& config, Quantization& q);
void read_awq(const Config& config, Quantization& q);
void read_compressed_tensors(const Config& config, Quantization& q);
void read_fp8(const Config& config, Quantization& q);
void read_gptq(const Config& config, Quantization& q);
void read_modelopt(const Config& config, Quantization& q);
void read_mxfp4(const Config& config, Quantization& q);

// Checks the keys within compressed-tensors' config_groups, which ModelOpt writes too.
void check_config_groups(const Config& config, Quantization& q);
// Checks ModelOpt's keys. ModelOpt also adds them to checkpoints whose quant_method remains fp8.
void check_modelopt_layers(const Config& config, Quantization& q);
// Checks the keys that auto-round adds when it exports to another quantiser's format.
void check_auto_round_scheme(const Config& config, Quantization& q);

// The lists of keys below are separated by spaces.

// Harmless keys of any quantiser. They list the quantised modules, which the tensors show anyway, or tell a
// loader how to hold the weights.
inline constexpr std::string_view kLoaderKeys =
    "quant_method modules_to_not_convert modules_to_convert ignored_layers ignore exclude_modules dequantize";
extern const std::string_view kAutoRoundKeys;
extern const std::string_view kModelOptKeys;

// Records a doubt for the first key of `config` that is not null and is in none of the `known` lists.
void doubt_unknown(const Config& config, std::initializer_list<std::string_view> known, Quantization& q);

// Records a doubt for each of `keys` that is set. Use it for keys that change the model in ways that are not
// implemented.
void doubt_if_set(const Config& config, std::string_view keys, Quantization& q);

// Records a doubt if the key is present and its value, in lower case, does not match the glob `pattern` (see
// base/glob.h).
void doubt_unless_matches(const Config& config, std::string_view key, std::string_view pattern,
                          Quantization& q);

// Returns the key's value in lower case. Throws kUnsupported unless it is one of `covered`.
std::string covered_text(const Config& config, std::string_view key, std::string_view fallback,
                         std::initializer_list<std::string_view> covered);

void check_bits(const Config& config, std::string_view key, std::initializer_list<int64_t> covered);
void add_group_size(const Config& config, std::string_view key, int64_t fallback, Quantization& q);
void add_block_size(const Config& config, std::string_view key, Quantization& q);

}  // namespace telquel::quantizers
