// `telquel rewrite`: one completion, with the interface that docs/guides/rewrite.md sets out.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/error.h"
#include "base/os/places.h"
#include "base/os/process.h"
#include "base/parse.h"
#include "base/stopwatch.h"
#include "cli/command.h"
#include "cli/ledger.h"
#include "cli/migrating/rewrite/cleaner.h"
#include "cli/migrating/rewrite/reports.h"
#include "cli/migrating/rewrite/search.h"
#include "cli/migrating/rewrite/token_rules.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"
#include "engine/engine.h"
#include "program/cost.h"
#include "tokenizer/unicode.h"

namespace telquel::cli {
namespace {

constexpr const char* kDefaultModel = "runs/bytefast-60m";
constexpr std::string_view kEosName = "<eos>";

// In `rewrite`, a value out of range exits with 1 and not with the 2 of bad usage.
// So these flags check only that the value is a number, and check_arguments() checks the ranges.
template <class Number>
void declare_number(Flags& flags, const std::string& name, Number& target, std::string_view help) {
  constexpr bool kWhole = std::is_integral_v<Number>;
  flags.value(name, kWhole ? "N" : "X", fmt::format("{} ({})", help, target),
              [name, &target](const std::string& text) {
                const std::optional<Number> number = parse_number<Number>(text);
                if (!number)
                  throw UsageError(fmt::format("{} must be a {}number, not {}", name, kWhole ? "whole " : "",
                                               quote(text)));
                target = *number;
              });
}

void require(bool valid, std::string_view flag, std::string_view range) {
  if (!valid) fail(ErrorCode::kInvalidArgument, "{} must be {}", flag, range);
}

// The ids of the named tokens, in ascending order. Names that the tokenizer or the model lacks are skipped.
std::vector<TokenId> ids_of(const std::vector<std::string>& names, const ModelTraits& model) {
  std::vector<TokenId> ids;
  for (const std::string& name : names) {
    const std::optional<TokenId> id = model.tokenizer->find(name);
    if (id && *id < model.vocabulary && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  }
  std::ranges::sort(ids);
  return ids;
}

std::vector<TokenId> end_tokens(const ModelTraits& model) {
  std::vector<TokenId> ids = ids_of({std::string(kEosName)}, model);
  // Copy the EOS ids in reverse. The tokenizer's EOS token is last in model.generation.eos, and must take
  // priority over the config's.
  std::copy_if(model.generation.eos.rbegin(), model.generation.eos.rend(), std::back_inserter(ids),
               [&](TokenId id) { return id < model.vocabulary; });
  return ids;
}

// `rewrite` behaves like the Python script that it replaces, which searches its whole project for a tokenizer
// and ignores generation_config.json.
Conventions script_conventions() {
  return {.tokenizer_folders = project_tokenizer_folders, .follows_generation_config = false};
}

class Rewrite final : public Command {
 public:
  void declare(Flags& flags) override {
    flags.text("MODEL", "", positional_model_, "The same as --model");
    flags.text("--model", "MODEL", model_,
               fmt::format("A checkpoint, a run's folder, its checkpoints folder or a hub name ({})",
                           kDefaultModel));
    flags.text("--architecture-script", "FILE", script_,
               "The training script: a place to search from; never run");
    flags.section("Prompt (give --text or --prompt)");
    flags.text("--text", "TEXT", text_, "The text to rewrite");
    flags.text("--instruction", "TEXT", instruction_, fmt::format("With --text ({})", instruction_));
    flags.text("--prompt", "TEXT", prompt_, "A raw prompt to continue");
    declare_sampling(flags);
    flags.section("Output");
    flags.flag("--stream,!--no-stream", stream_, "Print the text as it is generated (on)");
    flags.flag("--metrics,!--no-metrics", metrics_, "End with JSON metrics on standard error (on)");
    flags.flag("--show-prompt", show_prompt_, "Print the prompt on standard error");
    declare_number(flags, "--show-top-tokens", top_tokens_, "Print each step's best logits, before masking");
    declare_speculation(flags, options_);
    declare_model_options(flags, options_);
    flags.section("Accepted for PyTorch scripts");
    flags.flag("--compile", ignored_, "No effect");
    flags.choice("--compile-mode", ignored_mode_, {"default", "reduce-overhead", "max-autotune"},
                 "No effect");
    flags.examples(R"(  telquel rewrite --model runs/my-model --text "teh cat sat on teh mat"
  telquel rewrite --model runs/my-model --instruction "Shorten this." --text "It is what it is." --no-metrics
  telquel rewrite --model openai-community/gpt2 --prompt "Once upon a time" --temperature 0)");
  }

  int run() override {
    set_interrupt_message("\nInterrupted.\n");
    check_arguments();
    // logits_in_f32() may open the model a second time, and must find the same files.
    require_stable_inputs();
    const std::optional<Path> script = find_architecture_script(script_);
    const std::optional<std::string> model = model_ ? model_ : positional_model_;
    checkpoint_ = find_model(model.value_or(kDefaultModel), model.has_value(), script, options_);
    Engine& engine = load();
    const RewriteSetup setup{checkpoint_, script, resolve(engine.traits().tokenizer->folder()),
                             text_.has_value()};
    print_setup(setup);
    const std::string prompt = text_ ? rewrite_prompt() : *prompt_;
    if (show_prompt_) print_report(fmt::format("----- PROMPT -----\n{}\n----- END PROMPT -----", prompt));

    const std::vector<TokenId> ids = encode(prompt);
    const std::vector<TokenId> blocked = allow_control_ ? std::vector<TokenId>() : blocked_tokens(script);
    const Stopwatch clock;
    const int64_t generated = generate(ids, blocked);
    const double seconds = clock.seconds();
    if (metrics_) {
      const bool on_host =
          std::ranges::all_of(engine.runtime().deployment().assignments(), &DeviceAssignment::on_host);
      print_metrics(setup, engine.runtime().checkpoint(),
                    {cost_of(engine.runtime().program()).parameters, std::ssize(ids), generated, seconds,
                     blocked, on_host});
    }
    return 0;
  }

 private:
  void declare_sampling(Flags& flags) {
    flags.section("Sampling");
    declare_number(flags, "--max-new-tokens", max_tokens_, "The most tokens to generate");
    declare_number(flags, "--temperature", rules_.temperature, "0 always takes the best token");
    declare_number(flags, "--top-k", rules_.top_k, "Sample among the best N and their ties; 0 is off");
    declare_number(flags, "--top-p", rules_.top_p, "Sample among the best that hold this much probability");
    declare_number(flags, "--repetition-penalty", rules_.repetition_penalty,
                   "Above 1 discourages the prompt's tokens and repeats");
    flags.value("--seed", "N", fmt::format("The same seed gives the same text ({})", seed_),
                [this](const std::string& text) {
                  const std::optional<uint64_t> seed = parse_number<uint64_t>(text);
                  seed_ = seed ? *seed : Flags::parse_integer("--seed", text, INT64_MIN, INT64_MAX);
                });
    flags.flag("--allow-control-tokens", allow_control_, "Do not mask tokens such as <pad>");
  }

  void check_arguments() const {
    if (text_.has_value() == prompt_.has_value()) throw UsageError("give one of --text and --prompt");
    if (model_ && positional_model_) throw UsageError("give MODEL or --model, not both");
    require(max_tokens_ > 0, "--max-new-tokens", "above 0");
    require(rules_.temperature >= 0 && std::isfinite(rules_.temperature), "--temperature",
            "0 or more, and finite");
    require(rules_.top_p > 0 && rules_.top_p <= 1, "--top-p", "above 0 and at most 1");
    require(rules_.top_k >= 0, "--top-k", "0 or more");
    require(rules_.repetition_penalty > 0 && std::isfinite(rules_.repetition_penalty), "--repetition-penalty",
            "above 0, and finite");
    require(top_tokens_ >= 0, "--show-top-tokens", "0 or more");
    require(prompt_ != "", "--prompt", "some text, not empty");
  }

  // Loads the model. Only warnings are logged, because scripts parse this command's standard error.
  Engine& load() {
    options_.reporter.log = log_only_warnings;
    Engine& engine = engine_.emplace(checkpoint_.string(), options_, script_conventions());
    if (engine.traits().tokenizer != nullptr) return engine;
    std::string places;
    for (const Path& folder : project_tokenizer_folders(engine.runtime().checkpoint()))
      places += fmt::format("{} {}", places.empty() ? "; looked in" : ",", folder.string());
    fail(ErrorCode::kNotFound, "found no tokenizer, so give --tokenizer{}", places);
  }

  std::string rewrite_prompt() const {
    require_utf8(instruction_);
    const std::string_view instruction = strip_start(strip_end(instruction_));
    return fmt::format("{}{}\"{}\"\n\n\"", instruction, instruction.empty() ? "" : "\n\n", *text_);
  }

  // Tokenizes the prompt. With --text, anything that looks like a control token is encoded as plain text.
  std::vector<TokenId> encode(const std::string& prompt) const {
    const ModelTraits& model = engine_->traits();
    const ByteRange plain{0, text_ ? prompt.size() : 0};
    std::vector<TokenId> ids = model.tokenizer->encode(prompt, {.add_special = false, .plain = {&plain, 1}});
    if (std::ssize(ids) < model.context) return ids;
    fail(ErrorCode::kContextOverflow, "the prompt has {} tokens, which leaves no room in the context of {}",
         ids.size(), model.context);
  }

  std::vector<TokenId> blocked_tokens(const std::optional<Path>& script) const {
    std::vector<TokenId> ids =
        ids_of(control_token_names(script, *engine_->traits().tokenizer, options_), engine_->traits());
    for (const TokenId end : end_tokens(engine_->traits())) std::erase(ids, end);
    return ids;
  }

  std::unique_ptr<TokenRules> make_rules(std::span<const TokenId> prompt,
                                         const std::vector<TokenId>& blocked) const {
    const ModelTraits& model = engine_->traits();
    TokenRules::Settings settings = rules_;
    settings.ends = end_tokens(model);
    settings.masked = blocked;
    // The model's vocabulary may be padded with ids that the tokenizer lacks.
    for (TokenId id = 0; id < model.vocabulary; ++id) {
      if (!model.tokenizer->contains(id) && std::ranges::count(settings.ends, id) == 0)
        settings.masked.push_back(id);
    }
    return std::make_unique<TokenRules>(std::move(settings), prompt);
  }

  // Recomputes the logits in f32, for a step whose bf16 logits were not finite. The second engine is made on
  // first use, and maps the same weights as the first.
  std::vector<float> logits_in_f32(std::span<const TokenId> history) {
    if (!exact_engine_) {
      ModelOptions options = options_;
      options.precision = Precision::kF32;
      options.speculation = {.enabled = false};
      options.reporter = {};
      exact_engine_.emplace(checkpoint_.string(), options, script_conventions());
    }
    std::vector<float> result;
    GenerateOptions options{.max_tokens = 0};
    options.on_logits = [&](int64_t, std::span<const float> logits) {
      result.assign(logits.begin(), logits.end());
    };
    exact_engine_->next(*exact_engine_->submit(history, std::move(options)));
    return result;
  }

  // Passes one step's logits to the sampling rules, repaired if they are not finite. Returns the lines to
  // print for the step.
  std::vector<std::string> examine(std::span<const float> logits, TokenRules& rules) {
    std::vector<std::string> lines;
    std::vector<float> retried;
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      lines.emplace_back("Non-finite BF16 logits; retrying this token in FP32.");
      retried = options_.precision == Precision::kF32 ? std::vector(logits.begin(), logits.end())
                                                      : logits_in_f32(rules.history());
      repair_logits(retried, std::ssize(rules.history()) - 1);
      logits = retried;
    }
    if (top_tokens_ > 0)
      lines.push_back(describe_top_tokens(logits, top_tokens_, *engine_->traits().tokenizer));
    rules.see(logits);
    return lines;
  }

  // Generates the completion and prints it. Returns the number of tokens generated.
  int64_t generate(std::span<const TokenId> prompt, const std::vector<TokenId>& blocked) {
    const ModelTraits& model = engine_->traits();
    std::vector<TokenId> cuts = end_tokens(model);
    std::ranges::copy(ids_of({"<record>", "<pad>"}, model), std::back_inserter(cuts));
    Cleaner cleaner(*model.tokenizer, std::move(cuts), text_.has_value());

    std::unique_ptr<TokenRules> rules = make_rules(prompt, blocked);
    // The report lines for each token that is not printed yet. It is a queue because a speculative decoding
    // step can produce several tokens.
    std::deque<std::vector<std::string>> reports;
    GenerateOptions options{
        .max_tokens = max_tokens_,
        .sampling =
            {.repetition_penalty = 1, .temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0, .seed = seed_},
        .ignore_eos = true};
    // Telling the engine that decoding is greedy lets a draft model guess greedily too.
    if (rules_.temperature == 0) options.sampling.temperature = 0;
    options.on_logits = [&, &steps = *rules](int64_t, std::span<const float> logits) {
      reports.push_back(examine(logits, steps));
    };
    const std::shared_ptr<Request> request = engine_->submit(prompt, std::move(options), std::move(rules));

    int64_t count = 0;
    std::string unprinted;
    for (; const std::optional<Token> token = engine_->next(*request); ++count, reports.pop_front()) {
      std::ranges::for_each(reports.front(), print_report);
      unprinted += cleaner.push(token->id);
      if (stream_) print_untrusted(std::exchange(unprinted, {}));
    }
    print_untrusted(unprinted + cleaner.finish() + "\n");
    return count;
  }

  std::optional<std::string> model_, positional_model_, script_, text_, prompt_;
  std::string instruction_ = "Rewrite this clearly and naturally.";
  int64_t max_tokens_ = 128;
  TokenRules::Settings rules_{.temperature = 0.7, .top_k = 50, .top_p = 0.95, .repetition_penalty = 1.1};
  uint64_t seed_ = 42;
  int64_t top_tokens_ = 0;
  bool stream_ = true;
  bool metrics_ = true;
  bool show_prompt_ = false;
  bool allow_control_ = false;
  bool ignored_ = false;
  std::string ignored_mode_;
  ModelOptions options_;

  Path checkpoint_;
  std::optional<Engine> engine_;
  std::optional<Engine> exact_engine_;
};

}  // namespace

std::unique_ptr<Command> make_rewrite() { return std::make_unique<Rewrite>(); }

}  // namespace telquel::cli
