#include <algorithm>

#include "base/error.h"
#include "base/process.h"
#include "base/stopwatch.h"
#include "cli/command.h"
#include "cli/numpy.h"
#include "cli/oracle.h"
#include "cli/parse.h"
#include "cli/terminal.h"
#include "telquel/model.h"

namespace telquel::cli {
namespace {

constexpr int64_t kUnsetLength = INT64_MAX;

std::vector<TokenId> parse_ids(std::string_view text) {
  std::vector<TokenId> ids;
  for (const std::string_view word : split(text, ", \t\r\n")) {
    const std::optional<TokenId> id = parse_number<TokenId>(word);
    if (!id && word.find_first_not_of("0123456789") == std::string_view::npos) {
      fail(ErrorCode::kInvalidArgument, "token id {} is out of range", quote(word));
    }
    if (!id)
      throw UsageError(fmt::format("--ids takes whole numbers separated by commas, not {}", quote(word)));
    ids.push_back(*id);
  }
  return ids;
}

class Run final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model(flags, model_);
    flags.section("Prompt");
    flags.text("-p,--prompt", "TEXT", prompt_, "Default: standard input");
    flags.text("--ids", "A,B,C", ids_, "Token ids instead of text; no BOS is added");
    flags.text("--prompt-from-ids", "FILE", prompt_file_, "The prompt_ids of an oracle file");
    flags.integer("-c,--context", options_.context, 1, INT32_MAX,
                  "Default: the model's, or what memory holds");
    declare_generation(flags, generate_);
    generate_.max_tokens = kUnsetLength;
    flags.section("Diagnostics");
    flags.flag("--prefill-only", prefill_only_, "Read the prompt and generate nothing");
    flags.text("--dump-logits", "FILE", logits_file_, "Write the logits after the prompt as .npy");
    flags.text("--oracle", "FILE", oracle_file_, "Write the best tokens at each step as JSON lines");
    flags.integer("--oracle-topk", oracle_top_k_, 0, INT32_MAX, "Tokens per oracle record (20)");
    flags.text("--force-decode-from-oracle", "FILE", forced_file_,
               "Feed an oracle file's tokens instead of sampling");
    declare_model_options(flags, options_);
    flags.examples(R"(  telquel run openai-community/gpt2 --prompt "The capital of France is" --max-tokens 20
  telquel run ./my-model --temperature 0.8 --top-p 0.95 --seed 1 --stop "###" < prompt.txt
  telquel run model.bin --ids 464,3139,286 --oracle trace.jsonl)");
  }

  int run() override {
    require_model(model_);
    std::optional<std::vector<TokenId>> given_ids = read_inputs();
    const Model model(model_, options_);
    const std::vector<TokenId> prompt =
        given_ids ? std::move(*given_ids) : model.encode(prompt_.value_or(""));

    std::optional<OracleWriter> oracle;
    if (!oracle_file_.empty()) oracle.emplace(oracle_file_, prompt, model.context(), oracle_top_k_);
    Stopwatch clock;
    double prefill_seconds = 0;
    generate_.on_logits = [&](int64_t position, std::span<const float> logits) {
      if (position + 1 == std::ssize(prompt)) {
        prefill_seconds = clock.lap();
        if (!logits_file_.empty())
          write_file(with_extension(logits_file_, ".npy"), to_npy(logits, {std::ssize(logits)}));
      }
      if (oracle) oracle->add_logits(logits);
    };

    Generation generation = model.generate(prompt, generate_);
    int64_t count = 0;
    while (const std::optional<Token> token = generation.next()) {
      if (oracle) oracle->add_token(token->id);
      print_untrusted(model.has_tokenizer() ? token->text
                                            : fmt::format("{}{}", count > 0 ? " " : "", token->id));
      ++count;
    }
    const double decode_seconds = clock.seconds();
    if (count > 0) print_to(stdout, "\n");
    if (oracle) oracle->commit();
    summarise(std::ssize(prompt), prefill_seconds, count, decode_seconds, generation.finish_reason());
    return 0;
  }

 private:
  // Everything is read before the model loads, and before any output replaces a file. Returns the prompt
  // if it was given as ids.
  std::optional<std::vector<TokenId>> read_inputs() {
    if (!forced_file_.empty()) {
      generate_.forced = read_oracle_inputs(forced_file_);
    }
    default_length_ = generate_.max_tokens == kUnsetLength && !generate_.forced;
    if (default_length_) generate_.max_tokens = GenerateOptions().max_tokens;
    if (prefill_only_ || generate_.max_tokens < 0) generate_.max_tokens = 0;
    if (!prompt_file_.empty()) return read_oracle_prompt(prompt_file_);
    if (ids_) return parse_ids(*ids_);
    if (!prompt_ && is_terminal(stdin)) throw UsageError("give a prompt with --prompt, or pipe one in");
    if (!prompt_) prompt_ = read_standard_input();
    return std::nullopt;
  }

  void summarise(int64_t prompt_size, double prefill_seconds, int64_t count, double decode_seconds,
                 FinishReason reason) const {
    const auto rate = [](int64_t tokens, double seconds) {
      return fmt::format(" at {:.1f}/s", static_cast<double>(tokens) / seconds);
    };
    std::string line =
        fmt::format("read {} tokens{}, generated {}", prompt_size, rate(prompt_size, prefill_seconds), count);
    if (count > 1)
      line += rate(generate_.forced ? count : count - 1, decode_seconds);  // the prefill gave the first
    if (reason == FinishReason::kContextFull) line += "; stopped because the context is full";
    if (reason == FinishReason::kMaxTokens && count > 0 && default_length_)
      line += "; raise --max-tokens for more";
    report_info(line);
  }

  std::string model_;
  ModelOptions options_;
  GenerateOptions generate_;
  std::optional<std::string> prompt_;
  std::optional<std::string> ids_;
  bool default_length_ = false;
  std::string prompt_file_;
  std::string logits_file_;
  std::string oracle_file_;
  std::string forced_file_;
  int64_t oracle_top_k_ = 20;
  bool prefill_only_ = false;
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<Run>(); }

}  // namespace telquel::cli
