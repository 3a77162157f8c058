#include <fmt/format.h>
#include <fmt/ranges.h>

#include "cli/command.h"
#include "cli/terminal.h"
#include "engine/engine.h"

namespace telquel::cli {
namespace {

class Tokenize final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model(flags, model_);
    flags.text("--text", "TEXT", text_, "The text to tokenize");
    flags.text("--file", "FILE", file_, "A file to tokenize, byte for byte; - is standard input");
    flags.text("--tokenizer", "PATH", tokenizer_, "A file, folder or hub name, instead of the model's own");
    flags.examples(R"(  telquel tokenize openai-community/gpt2 --text "Hello world"
  telquel tokenize ./my-model --file main.cc)");
  }

  int run() override {
    if (tokenizer_.empty()) require_model(model_);
    if (text_.has_value() == file_.has_value()) throw UsageError("give either --text or --file");
    if (file_) text_ = *file_ == "-" ? read_standard_input() : read_file(*file_);
    const auto tokenizer = open_tokenizer(tokenizer_.empty() ? model_ : tokenizer_, terminal_reporter());
    print_to(stdout, fmt::format("{}\n", fmt::join(tokenizer->encode(text_.value_or(""), {}), ",")));
    return 0;
  }

 private:
  std::string model_;
  std::string tokenizer_;
  std::optional<std::string> text_;
  std::optional<std::string> file_;
};

}  // namespace

std::unique_ptr<Command> make_tokenize() { return std::make_unique<Tokenize>(); }

}  // namespace telquel::cli
