#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/flags.h"
#include "telquel/model.h"

namespace telquel::cli {

// A subcommand of the program. main.cc lists them.
class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Flags& flags) = 0;
  // Returns the exit status. A failure may throw instead: a UsageError exits with status 2, and any other
  // exception with status 1.
  virtual int run() = 0;

  struct Loading {
    std::string model;
    ModelOptions& options;
  };
  // The model that run() will load, so that the other MPI ranks can load their layers of it. A subcommand
  // that cannot run on several ranks returns nothing.
  virtual std::optional<Loading> loading() { return std::nullopt; }
};

std::unique_ptr<Command> make_run();
std::unique_ptr<Command> make_chat();
std::unique_ptr<Command> make_rewrite();
std::unique_ptr<Command> make_tokenize();
std::unique_ptr<Command> make_inspect();
std::unique_ptr<Command> make_verify();
std::unique_ptr<Command> make_diff();
std::unique_ptr<Command> make_perplexity();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_devices();
std::unique_ptr<Command> make_pipe();
std::unique_ptr<Command> make_completion();

// Declares the positional MODEL. Call require_model before using it.
void declare_model(Flags& flags, std::string& model);
void require_model(const std::string& model);

void declare_parse_special(Flags& flags, bool& parse_special);

// The accepted draft tokens, for the summary line after a reply: " (12 from drafts)", or nothing.
std::string describe_drafts(const DraftCounts& drafts);

}  // namespace telquel::cli
