#include <array>

#include "base/error.h"
#include "base/os/process.h"
#include "cli/command.h"
#include "cli/ledger.h"
#include "cli/mpi/job.h"
#include "cli/serve.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

struct Subcommand {
  const char* name;
  const char* summary;
  std::unique_ptr<Command> command;
};

int dispatch(int argc, char** argv, RankProcess* job) {
  const auto subcommands = std::to_array<Subcommand>({
      {"run", "Generate text from a prompt", make_run()},
      {"chat", "Talk with a model in the terminal", make_chat()},
#ifdef TELQUEL_SERVER
      {"serve", "Serve a model over HTTP, with OpenAI's and Anthropic's protocols", make_serve()},
#endif
      {"rewrite", "Rewrite a text, or continue a prompt, with a model from a training run", make_rewrite()},
      {"tokenize", "Print the token ids of a text or a conversation", make_tokenize()},
      {"inspect", "Describe a checkpoint, and what running it needs, from its headers", make_inspect()},
      {"verify", "Check that a model is computed correctly, or show where it first is not", make_verify()},
      {"diff", "Compare two traces or oracle files, from any engines", make_diff()},
      {"perplexity", "Score a text, alone or against a baseline model", make_perplexity()},
      {"bench", "Measure prefill and decode speed", make_bench()},
      {"devices", "List the CPU and the GPUs", make_devices()},
      {"pipe", "Answer GEN requests on standard input with a NANO model", make_pipe()},
      {"completion", "Print a script that completes telquel's arguments in a shell", make_completion()},
  });
  Flags program("Runs language-model checkpoints exactly as they were published.",
                "telquel " TELQUEL_VERSION);
  for (const Subcommand& subcommand : subcommands) {
    Flags flags = program.subcommand(subcommand.name, subcommand.summary);
    subcommand.command->declare(flags);
  }
  program.examples(R"(  telquel run openai-community/gpt2 --prompt "The capital of France is"
  telquel inspect HuggingFaceTB/SmolLM2-135M-Instruct
  telquel run --help)");

  const std::optional<std::string> chosen = program.parse(argc, argv);
  for (const Subcommand& subcommand : subcommands) {
    if (chosen != subcommand.name) continue;
    return job != nullptr ? run_as_rank(*subcommand.command, *job) : subcommand.command->run();
  }
  return 0;
}

int run_program(int argc, char** argv, std::unique_ptr<RankProcess>& job) {
  prepare_output();
  raise_open_file_limit();
  install_exit_handlers();
  start_ledger();
  try {
    job = join_job();
    return dispatch(argc, argv, job.get());
  } catch (const UsageError& error) {
    report_error(fmt::format("{} (see --help)", error.what()));
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    report_out_of_memory();
  } catch (const std::exception& error) {
    report_error(error.what());
  }
  return kFailure;
}

}  // namespace
}  // namespace telquel::cli

int main(int argc, char** argv) {
  std::unique_ptr<telquel::cli::RankProcess> job;
  const int status = telquel::cli::run_program(argc, argv, job);
  if (job) job->finish(status);
  return status;
}
