#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/os/process.h"
#include "chat/chat_file.h"
#include "chat/chat_format.h"
#include "cli/chat/reasoning_flags.h"
#include "cli/command.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"
#include "engine/find_tokenizer.h"

namespace telquel::cli {
namespace {

void print_ids(const std::vector<TokenId>& ids) {
  print_to(stdout, fmt::format("{}\n", fmt::join(ids, ",")));
}

class Tokenize final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model(flags, model_);
    flags.text("--text", "TEXT", text_, "The text to tokenize");
    flags.text("--file", "FILE", file_, "A file to tokenize, byte for byte; - is standard input");
    declare_parse_special(flags, parse_special_);
    flags.text("--messages", "FILE", messages_,
               "An OpenAI-style chat request, or a saved chat; - is standard input");
    declare_option(flags, options_, "chat_template");
    reasoning_.declare(flags);
    flags.flag("--print-prompt", print_prompt_, "Print the messages' prompt as text instead of ids");
    declare_option(flags, options_, "tokenizer");
    declare_option(flags, options_, "overrides",
                   "Override a GGUF file's key, as in tokenizer.ggml.pre=tekken");
    declare_option(flags, options_, "force", "Use a tokenizer with settings that are not supported");
    flags.examples(R"(  telquel tokenize openai-community/gpt2 --text "Hello world"
  telquel tokenize ./my-model --file main.cc
  telquel tokenize ./my-model --messages request.json --print-prompt)");
  }

  int run() override {
    if (options_.tokenizer.empty()) require_model(model_);
    if (!options_.tokenizer.empty() && !options_.overrides.empty())
      throw UsageError("--set changes the model's own tokenizer, so it cannot be given with --tokenizer");
    if (std::ranges::count(std::array{text_.has_value(), file_.has_value(), messages_.has_value()}, true) !=
        1)
      throw UsageError("give one of --text, --file and --messages");
    if (messages_) {
      print_conversation(read_chat_file(*messages_ == "-" ? "/dev/stdin" : *messages_));
      return 0;
    }
    if (print_prompt_ || !options_.chat_template.empty() || reasoning_.given())
      throw UsageError("--thinking, --reasoning-effort, --chat-template and --print-prompt need --messages");
    if (file_) text_ = *file_ == "-" ? read_standard_input() : read_file(*file_);
    const auto tokenizer = open();
    const std::string text = text_.value_or("");
    print_ids(parse_special_ ? encode_raw_prompt(*tokenizer, text, {.parse_special = true})
                             : tokenizer->encode(text, tokenizer->prompt_options()));
    return 0;
  }

 private:
  std::unique_ptr<Tokenizer> open() const {
    if (!options_.tokenizer.empty())
      return open_tokenizer(options_.tokenizer, terminal_reporter(), options_.force);
    ModelOptions options = options_;
    options.reporter = terminal_reporter();
    return open_model_tokenizer(model_, options);
  }

  void print_conversation(Conversation conversation) const {
    reasoning_.apply(conversation);
    const auto tokenizer = open();
    const ChatFormat format(*tokenizer, options_.chat_template);
    if (!print_prompt_) return print_ids(format.encoder().encode(conversation));
    print_untrusted(format.encoder().render(conversation));
    if (is_terminal(stdout)) print_to(stdout, "\n");
  }

  std::string model_;
  ModelOptions options_;
  std::optional<std::string> text_;
  std::optional<std::string> file_;
  std::optional<std::string> messages_;
  ReasoningFlags reasoning_;
  bool print_prompt_ = false;
  bool parse_special_ = false;
};

}  // namespace

std::unique_ptr<Command> make_tokenize() { return std::make_unique<Tokenize>(); }

}  // namespace telquel::cli
