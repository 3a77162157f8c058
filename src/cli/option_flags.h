#pragma once

#include <string>
#include <string_view>

#include "cli/flags.h"
#include "telquel/options.h"

// Flags that come from the table of options (api/option_table.h). Each writes to a field of `options`.
namespace telquel::cli {

// Declares the flags that every subcommand that loads a model has. Also sends the model's log to the
// terminal, and sets `parallel` to 1.
void declare_model_options(Flags& flags, ModelOptions& options);

// Declares --cache-dir and --cache-dir-size, the flags for the prefix cache on disk.
void declare_cache_dir(Flags& flags, ModelOptions& options);

// Declares --speculate and --draft, the flags for speculative decoding.
void declare_speculation(Flags& flags, ModelOptions& options);

// Declares the flag of one option, such as "context". A non-empty `help` replaces the table's help text.
void declare_option(Flags& flags, ModelOptions& options, std::string_view name, std::string_view help = "");

// Declares the flags for a reply's length, sampling and stop conditions. The help shows
// options.default_max_tokens as the default. --max-tokens accepts a negative number, which the subcommand
// must interpret or refuse.
void declare_generation(Flags& flags, GenerateOptions& options);

// Parses `text`, the value of `flag`, by the same rules as --precision.
Precision parse_precision(std::string_view flag, const std::string& text);

}  // namespace telquel::cli
