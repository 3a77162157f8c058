#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/json/cursor.h"
#include "telquel/options.h"

// The table of options. C and Python (api/named_options.h), the command line (cli/option_flags.h) and the
// server (server/routes/fields.cc) all take their options' names, types and ranges from it.
namespace telquel {

// One row of the table, bound to a field of one ModelOptions or GenerateOptions. The option's default is that
// field's initial value.
struct Option {
  // A string that must be one of `words`, which are separated by bars.
  struct Choice {
    std::string* target;
    std::string_view words;
  };
  // A JSON object, which may also be given as its text.
  struct JsonText {
    std::string* target;
  };
  using LogitBias = std::vector<std::pair<TokenId, double>>;
  using Overrides = std::vector<std::pair<std::string, std::string>>;
  // The field's type decides which values the option takes.
  using Field = std::variant<bool*, int*, int64_t*, std::optional<int>*, std::optional<int64_t>*,
                             std::optional<uint64_t>*, double*, std::optional<double>*, std::string*, Choice,
                             JsonText, Precision*, std::vector<int64_t>*, std::vector<TokenId>*,
                             std::vector<std::string>*, LogitBias*, Overrides*>;

  // Both bounds are inclusive. An integer must also fit its field's type.
  struct Range {
    double least = 0;
    double most = std::numeric_limits<double>::max();
  };

  // Where the command line and the server offer the option. C and Python take every one.
  enum class Scope {
    // A model option is a flag of every subcommand that loads a model. A generation option is a flag of `run`
    // and `chat`, and a field of every route of the server that generates.
    kEverywhere,
    kSpeculation,  // a flag of the subcommands that can use speculative decoding
    kByName,       // declared individually, by each subcommand or route that uses it
  };

  std::string_view name;  // the option's name in C, in Python and in a request to the server
  Field field;
  Range range;  // bounds a number, or each number in a list or map
  Scope scope = Scope::kEverywhere;

  // The flag's names, then a placeholder if it takes a value: "-t,--threads N". The placeholder MB means that
  // the flag counts megabytes where the field counts bytes.
  std::string_view flag;
  // The flag's range, if it differs from `range`. For example, the libraries take 0 for "use the default",
  // while the flag refuses 0 and is simply left out.
  std::optional<Range> flag_range;
  std::string_view help;

  // Validates a non-null value, and stores it in the field. Throws kInvalidArgument, naming the value's path.
  // The items of a list or a map are appended to those that the field already holds.
  void set(const JsonCursor& value) const;
};

// The rows point into `options`, which must outlive them. They are in the order of the command line's help.
std::vector<Option> option_table(ModelOptions& options);
std::vector<Option> option_table(GenerateOptions& options);

}  // namespace telquel
