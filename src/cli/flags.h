#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
}

namespace telquel::cli {

// Thrown for a mistake on the command line. The program then exits with status 2.
struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Declares a subcommand's arguments. CLI11 is slow to compile, so this class hides its headers from other
// files. A name is "-t,--threads", or "MODEL" for a positional argument. The last of a repeated option wins.
class Flags {
 public:
  using Setter = std::function<void(const std::string& value)>;

  struct Argument {
    std::vector<std::string> names;  // such as "-t" and "--threads"; empty for a positional argument
    bool takes_value;
    std::string placeholder;
    std::string help;
  };
  struct Usage {
    std::string name;
    std::string summary;
    std::vector<Argument> arguments;
  };

  Flags(const std::string& summary, const std::string& version);
  Flags subcommand(const std::string& name, const std::string& summary);

  // Parses the command line. Returns the subcommand's name, or nullopt if the help or the version was
  // printed.
  std::optional<std::string> parse(int argc, char** argv);

  // After parse(): whether this subcommand's command line had the flag.
  bool given(const std::string& name) const;

  // The arguments of every subcommand, for shell completion. Call it on a subcommand, not on the program.
  std::vector<Usage> all_subcommands() const;

  void section(std::string title) { section_ = std::move(title); }
  void examples(const std::string& text);
  void collect_unknown(std::vector<std::string>& arguments);

  void flag(const std::string& name, bool& target, const std::string& help);
  // A flag such as --no-color, which sets `target` to false.
  void negated_flag(const std::string& name, bool& target, const std::string& help);
  void value(const std::string& name, const std::string& placeholder, const std::string& help,
             const Setter& set);
  void repeated(const std::string& name, const std::string& placeholder, const std::string& help,
                const Setter& add);
  void choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
              const std::string& help);

  template <class Target>
  void text(const std::string& name, const std::string& placeholder, Target& target,
            const std::string& help) {
    value(name, placeholder, help, [&target](const std::string& given) { target = given; });
  }

  template <class Target>
  void integer(const std::string& name, Target& target, int64_t least, int64_t most,
               const std::string& help) {
    value(name, "N", help,
          [=, &target](const std::string& given) { target = parse_integer(name, given, least, most); });
  }

  void number(const std::string& name, std::optional<double>& target, double least, double most,
              const std::string& help);

  static int64_t parse_integer(const std::string& name, std::string_view text, int64_t least, int64_t most);

 private:
  explicit Flags(std::shared_ptr<CLI::App> app) : app_(std::move(app)) {}

  std::shared_ptr<CLI::App> app_;
  std::string section_ = "Options";
};

}  // namespace telquel::cli
