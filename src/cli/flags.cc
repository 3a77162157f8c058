#include "cli/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <sstream>

#include "base/error.h"
#include "base/parse.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

std::string_view long_name(std::string_view names) { return names.substr(names.rfind(',') + 1); }

// The arguments in reverse order, as CLI11 takes them. "--flag=" becomes "--flag" and an empty argument,
// because CLI11 would drop the "=" and take the following argument for the value.
std::vector<std::string> arguments_for(const CLI::App& program, const std::vector<std::string>& given) {
  const auto commands = program.get_subcommands(
      [&](const CLI::App* command) { return !given.empty() && command->get_name() == given[0]; });
  const auto takes_value = [&](const std::string& name) {
    const CLI::Option* option =
        commands.empty() || !name.starts_with('-') ? nullptr : commands[0]->get_option_no_throw(name);
    return option != nullptr && option->get_items_expected_max() > 0;
  };
  std::vector<std::string> arguments;
  bool is_value = false;
  for (const std::string& argument : given) {
    const std::string name = argument.substr(0, argument.size() - 1);
    if (!is_value && argument.starts_with("--") && argument.ends_with('=') && takes_value(name)) {
      arguments.insert(arguments.end(), {name, std::string()});
    } else {
      arguments.push_back(argument);
    }
    is_value = !is_value && takes_value(argument);
  }
  std::ranges::reverse(arguments);
  return arguments;
}

}  // namespace

Flags::Flags(const std::string& summary, const std::string& version)
    : app_(std::make_shared<CLI::App>(summary, "telquel")) {
  app_->set_version_flag("--version", version);
  app_->get_formatter()->column_width(36);
  app_->require_subcommand(0, 1);
}

Flags Flags::subcommand(const std::string& name, const std::string& summary) {
  return Flags(std::shared_ptr<CLI::App>(app_, app_->add_subcommand(name, summary)));
}

std::optional<std::string> Flags::parse(int argc, char** argv) {
  try {
    app_->parse(arguments_for(*app_, {argv + std::min(argc, 1), argv + argc}));
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app_->exit(request, text);
    print_to(stdout, text.str());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  if (app_->get_subcommands().empty()) {
    print_to(stderr, app_->help());
    throw UsageError("a subcommand is required");
  }
  return app_->get_subcommands().front()->get_name();
}

bool Flags::given(const std::string& name) const { return app_->count(name) > 0; }

std::vector<Flags::Usage> Flags::all_subcommands() const {
  std::vector<Usage> usages;
  const CLI::App& program = *app_->get_parent();
  for (const CLI::App* command : program.get_subcommands(/*filter=*/nullptr)) {
    Usage& usage = usages.emplace_back(Usage{command->get_name(), command->get_description()});
    for (const CLI::Option* option : command->get_options()) {
      if (option->get_group().empty()) continue;  // hidden from the help
      Argument& argument = usage.arguments.emplace_back(Argument{
          {}, option->get_items_expected_max() > 0, option->get_type_name(), option->get_description()});
      for (const std::string& name : option->get_snames()) argument.names.push_back("-" + name);
      for (const std::string& name : option->get_lnames()) argument.names.push_back("--" + name);
    }
  }
  return usages;
}

void Flags::examples(const std::string& text) { app_->footer("Examples:\n" + text); }

void Flags::collect_unknown(std::vector<std::string>& arguments) {
  app_->allow_extras()->final_callback([&app = *app_, &arguments] { arguments = app.remaining(); });
}

void Flags::flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag(name, target, help)->group(section_);
}

void Flags::negated_flag(const std::string& name, bool& target, const std::string& help) {
  app_->add_flag_callback(name, [&target] { target = false; }, help)->group(section_);
}

void Flags::value(const std::string& name, const std::string& placeholder, const std::string& help,
                  const Setter& set) {
  CLI::Option* option = app_->add_option_function<std::string>(name, set, help)->type_name(placeholder);
  if (name.starts_with('-')) option->take_last()->group(section_);
}

void Flags::repeated(const std::string& name, const std::string& placeholder, const std::string& help,
                     const Setter& add) {
  const auto add_all = [add](const CLI::results_t& values) {
    std::ranges::for_each(values, add);
    return true;
  };
  app_->add_option(name, add_all, help)->type_name(placeholder)->take_all()->group(section_);
}

void Flags::choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
                   const std::string& help) {
  value(name, fmt::format("{}", fmt::join(choices, "|")), help, [=, &target](const std::string& given) {
    if (std::ranges::count(choices, given) == 0) {
      throw UsageError(fmt::format("{} must be one of {}, not {}", long_name(name), fmt::join(choices, ", "),
                                   quote(given)));
    }
    target = given;
  });
}

void Flags::number(const std::string& name, std::optional<double>& target, double least, double most,
                   const std::string& help) {
  value(name, "X", help, [=, &target](const std::string& given) {
    target = parse_number<double>(given);
    if (target && *target >= least && *target <= most) return;
    throw UsageError(
        fmt::format("{} must be a number from {} to {}, not {}", long_name(name), least, most, quote(given)));
  });
}

int64_t Flags::parse_integer(const std::string& name, std::string_view text, int64_t least, int64_t most) {
  const std::optional<int64_t> value = parse_number<int64_t>(text);
  if (value && *value >= least && *value <= most) return *value;
  throw UsageError(fmt::format("{} must be a whole number from {} to {}, not {}", long_name(name), least,
                               most, quote(text)));
}

}  // namespace telquel::cli
