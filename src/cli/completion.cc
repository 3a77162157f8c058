// Generates shell completion scripts from the same flag declarations that parse the command line.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "cli/command.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

using Argument = Flags::Argument;
using Usages = std::vector<Flags::Usage>;

// Returns the literal choices in a placeholder, separated by spaces: "auto off" for auto|off|N.
std::string choices_of(const Argument& argument) {
  std::vector<std::string> words;
  for (const auto part : std::views::split(argument.placeholder, '|')) {
    const std::string word(part.begin(), part.end());
    if (!word.empty() &&
        word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") == std::string::npos)
      words.push_back(word);
  }
  return fmt::format("{}", fmt::join(words, " "));
}

bool takes_path(const Argument& argument) {
  if (argument.names.empty()) return choices_of(argument).empty();
  return std::ranges::any_of(std::array{"FILE", "PATH", "DIR", "FOLDER", "MODEL"}, [&](const char* word) {
    return argument.placeholder.find(word) != std::string::npos;
  });
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (special.find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

// Returns the bash code that completes one argument's value, for a branch of the script's `case` statement.
std::string bash_offer(const Argument& argument) {
  return takes_path(argument) ? "compopt -o default" : fmt::format("words='{}'", choices_of(argument));
}

std::string bash_script(const Usages& usages) {
  std::string subcommands;
  std::string branches;
  for (const Flags::Usage& usage : usages) {
    subcommands += usage.name + " ";
    std::vector<std::string> names;
    std::string positional = ":";
    for (const Argument& argument : usage.arguments) {
      if (argument.names.empty()) positional = bash_offer(argument);
      for (const std::string& name : argument.names) {
        names.push_back(name);
        if (argument.takes_value)
          branches += fmt::format("    '{} {}') {} ;;\n", usage.name, name, bash_offer(argument));
      }
    }
    branches += fmt::format("    '{} '*) if [[ $word == -* ]]; then words='{}'; else {}; fi ;;\n", usage.name,
                            fmt::join(names, " "), positional);
  }
  return fmt::format(R"(_telquel() {{
  local word=$2 previous=$3 subcommand=${{COMP_WORDS[1]}} words=
  [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
  ((COMP_CWORD > 1)) || subcommand=
  case "$subcommand $previous" in
    ' '*) words='{}--help --version' ;;
{}  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -F _telquel telquel
)",
                     subcommands, branches);
}

std::string zsh_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

// Returns the ":label:action" part of a specification for zsh's _arguments, which completes a flag's value.
std::string zsh_value(const Argument& argument) {
  if (!argument.takes_value) return "";
  const std::string choices = choices_of(argument);
  const std::string action = takes_path(argument) ? "_files" : choices.empty() ? " " : "(" + choices + ")";
  const std::string label = argument.placeholder.empty() ? "path" : argument.placeholder;
  return fmt::format(":{}:{}", with_backslashes(label, ":"), action);
}

std::string zsh_script(const Usages& usages) {
  std::string subcommands;
  std::string branches;
  for (const Flags::Usage& usage : usages) {
    subcommands += fmt::format("    {}\n", zsh_word(usage.name + ":" + usage.summary));
    std::vector<std::string> specifications;
    for (const Argument& argument : usage.arguments) {
      if (argument.names.empty()) specifications.push_back(zsh_word(zsh_value(argument)));
      for (const std::string& name : argument.names) {
        const char* joint = !argument.takes_value ? "" : name.starts_with("--") ? "=" : "+";
        specifications.push_back(zsh_word(fmt::format(
            "*{}{}[{}]{}", name, joint, with_backslashes(argument.help, R"(\[])"), zsh_value(argument))));
      }
    }
    branches += fmt::format("    {}) _arguments \\\n      {} ;;\n", usage.name,
                            fmt::join(specifications, " \\\n      "));
  }
  return fmt::format(R"(#compdef telquel
_telquel() {{
  local -a subcommands=(
{}  )
  if ((CURRENT == 2)); then
    _arguments '--help[Print the help]' '--version[Print the version]' ': :{{_describe subcommand subcommands}}'
    return
  fi
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}
if [[ $funcstack[1] == _telquel ]]; then _telquel "$@"; else compdef _telquel telquel; fi
)",
                     subcommands, branches);
}

std::string fish_word(std::string_view text) { return "'" + with_backslashes(text, R"(\')") + "'"; }

std::string fish_script(const Usages& usages) {
  std::string script = R"(complete -c telquel -f
complete -c telquel -n __fish_use_subcommand -l help -d 'Print the help'
complete -c telquel -n __fish_use_subcommand -l version -d 'Print the version'
function __telquel_runs
  set -l words (commandline -opc)
  test "$words[2]" = $argv[1]
end
)";
  for (const Flags::Usage& usage : usages) {
    script += fmt::format("complete -c telquel -n __fish_use_subcommand -a {} -d {}\n", usage.name,
                          fish_word(usage.summary));
    for (const Argument& argument : usage.arguments) {
      script += fmt::format("complete -c telquel -n '__telquel_runs {}'", usage.name);
      for (const std::string& name : argument.names)
        script += name.starts_with("--") ? " -l " + name.substr(2) : " -s " + name.substr(1);
      if (argument.takes_value && !argument.names.empty()) script += " -r";
      if (argument.takes_value)
        script += takes_path(argument) ? " -F" : " -f -a " + fish_word(choices_of(argument));
      script += fmt::format(" -d {}\n", fish_word(argument.help));
    }
  }
  return script;
}

class Completion final : public Command {
 public:
  void declare(Flags& flags) override {
    flags_ = flags;
    flags.choice("SHELL", shell_, {"bash", "zsh", "fish"}, "The shell to write a script for");
    flags.examples(R"(  source <(telquel completion bash)
  telquel completion zsh > ~/.zfunc/_telquel
  telquel completion fish > ~/.config/fish/completions/telquel.fish)");
  }

  int run() override {
    if (shell_.empty()) throw UsageError("SHELL is required: bash, zsh or fish");
    const auto write = shell_ == "bash" ? bash_script : shell_ == "zsh" ? zsh_script : fish_script;
    print_to(stdout, write(flags_->all_subcommands()));
    return 0;
  }

 private:
  std::optional<Flags> flags_;
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> make_completion() { return std::make_unique<Completion>(); }

}  // namespace telquel::cli
