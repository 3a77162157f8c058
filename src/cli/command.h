#pragma once

#include <memory>

#include "cli/flags.h"
#include "telquel/model.h"

namespace telquel::cli {

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Flags& flags) = 0;
  virtual int run() = 0;  // the exit status; failures may throw instead

  struct Loading {
    std::string model;
    ModelOptions& options;
  };
  // What run() would load, if several ranks can share that.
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

// The length of a reply, and sampling. The help shows options.default_max_tokens as the default; the flag may
// make it negative.
void declare_generation(Flags& flags, GenerateOptions& options);

// The flags of every subcommand that runs a model. Also connects the log to the terminal.
void declare_model_options(Flags& flags, ModelOptions& options);

void declare_context(Flags& flags, ModelOptions& options);
void declare_chat_template(Flags& flags, std::string& path);
void declare_parse_special(Flags& flags, bool& parse_special);

Precision parse_precision(std::string_view flag, const std::string& name);

// --speculate and --draft. `options` stays empty unless one of them is given.
void declare_speculation(Flags& flags, std::optional<SpeculationOptions>& options);

// For the line that closes a reply: " (12 from drafts)", or nothing.
std::string describe(const DraftCounts& drafts);

}  // namespace telquel::cli
