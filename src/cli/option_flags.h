#pragma once

#include <string>
#include <string_view>

#include "cli/flags.h"
#include "telquel/options.h"

// Flags that come from the table of options (api/option_table.h). Each writes to a field of `options`.
namespace telquel::cli {

// The flags of every subcommand that loads a model. Also sends the model's log to the terminal, and sets
// `parallel` to 1.
void declare_model_options(Flags& flags, ModelOptions& options);

// --speculate and --draft.
void declare_speculation(Flags& flags, ModelOptions& options);

// The flag of one option, such as "context". `help`, if it is given, replaces the table's.
void declare_option(Flags& flags, ModelOptions& options, std::string_view name, std::string_view help = "");

// The length of a reply, sampling and stopping. The help shows options.default_max_tokens as the default.
// --max-tokens accepts a negative number, which the subcommand must interpret or refuse.
void declare_generation(Flags& flags, GenerateOptions& options);

// Reads the value of another flag as --precision would.
Precision parse_precision(std::string_view flag, const std::string& text);

}  // namespace telquel::cli
