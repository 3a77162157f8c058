#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/os/places.h"
#include "base/os/process.h"
#include "base/parse.h"
#include "cli/chat/dialogue.h"
#include "cli/chat/line_reader.h"
#include "cli/command.h"
#include "cli/option_flags.h"
#include "cli/terminal.h"

namespace telquel::cli {
namespace {

constexpr int64_t kDefaultReplyTokens = 4096;
constexpr std::string_view kSpaceOrTab = " \t";
constexpr std::string_view kFence = R"(""")";
constexpr std::string_view kHelp = R"(/reset       Start again
/save FILE   Save the chat
/load FILE   Go on with a saved chat
/help        Show this
/exit        Leave, as Ctrl-D does
"""          Open and close a message of several lines
Ctrl-C       Stop the reply, or drop what is typed
)";

// Returns the slash command that starts `line`, such as "/save" for "/save a b". Returns "" for an ordinary
// message, even one that starts with a path such as /etc/hosts.
std::string_view command_of(std::string_view line) {
  const std::string_view word = line.substr(0, line.find_first_of(kSpaceOrTab));
  const bool named =
      word.size() > 1 && word.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string_view::npos;
  return named && word[0] == '/' ? word : std::string_view();
}

// Parses the file name given to /save or /load. No shell has processed it, so quotes and ~/ are handled here.
Path path_of(std::string_view command, std::string_view name) {
  if (name.size() > 1 && name.front() == name.back() && (name[0] == '"' || name[0] == '\''))
    name = name.substr(1, name.size() - 2);
  if (name.empty()) fail(ErrorCode::kInvalidArgument, "{0} needs a file, as in {0} chat.json", command);
  return expand_home(name);
}

// Reads a message of several lines, up to the closing """. `text` is what followed the opening """ on its
// line.
std::string read_fenced(LineReader& reader, std::string text) {
  for (bool blank_start = text.empty(); !text.ends_with(kFence); blank_start = false) {
    const Line line = reader.read(". ");
    if (line.status == Line::Status::kInterrupted) return {};
    if (line.status == Line::Status::kEnded)
      fail(ErrorCode::kInvalidArgument, "the input ended before the closing {}", kFence);
    if (trimmed(line.text, kSpaceOrTab) == kFence) return text;
    text += (blank_start ? "" : "\n") + line.text;
    check_message_length(text.size());
  }
  return text.substr(0, text.size() - kFence.size());
}

// Runs a slash command. Returns false if the command ends the chat.
bool obey(std::string_view command, std::string_view argument, Dialogue& dialogue) {
  if (command == "/exit" || command == "/quit") return false;
  if (command == "/save") {
    dialogue.save(path_of(command, argument));
  } else if (command == "/load") {
    dialogue.load(path_of(command, argument));
  } else if (command == "/reset") {
    if (!argument.empty()) fail(ErrorCode::kInvalidArgument, "/reset takes nothing after it");
    dialogue.reset();
  } else if (command == "/help" || command == "/?") {
    print_to(stderr, kHelp);
  } else {
    fail(ErrorCode::kInvalidArgument, "there is no command {}; see /help, or put the message between {}",
         quote(command), kFence);
  }
  return true;
}

bool handle(const std::string& line, LineReader& reader, Dialogue& dialogue) {
  const std::string_view bare = trimmed(line, kSpaceOrTab);
  if (const std::string_view command = command_of(bare); !command.empty())
    return obey(command, trimmed(bare.substr(command.size()), kSpaceOrTab), dialogue);
  std::string message =
      bare.starts_with(kFence) ? read_fenced(reader, std::string(bare.substr(kFence.size()))) : line;
  if (!trimmed(message, kSpaceOrTab).empty()) dialogue.say(std::move(message));
  return true;
}

// Runs the chat loop until the user exits or the input ends. Returns false if any message or command failed.
bool converse(LineReader& reader, Dialogue& dialogue) {
  bool flawless = true;
  for (Line line = reader.read("> "); line.status != Line::Status::kEnded; line = reader.read("> ")) {
    try {
      if (!handle(decode_text(line.text, "standard input"), reader, dialogue)) break;
    } catch (const Error& error) {
      if (std::ferror(stdout) != 0) throw;
      report_error(error.what());
      flawless = false;
    }
  }
  return flawless;
}

class Chat final : public Command {
 public:
  void declare(Flags& flags) override {
    declare_model(flags, model_);
    flags.section("Chat");
    flags.text("--system", "TEXT", system_, "Default: the model's CHAT_SYSTEM_PROMPT.txt, if it has one");
    declare_option(flags, options_, "chat_template");
    reasoning_.declare(flags);
    declare_option(flags, options_, "context");
    declare_generation(flags, generate_);
    declare_cache_dir(flags, options_);
    declare_speculation(flags, options_);
    declare_model_options(flags, options_);
    flags.examples(R"(  telquel chat HuggingFaceTB/SmolLM2-135M-Instruct
  telquel chat ./my-model --system "Answer in French." --temperature 0 < questions.txt)");
  }

  std::optional<Loading> loading() override { return Loading{model_, options_}; }

  int run() override {
    require_model(model_);
    if (generate_.max_tokens < 1 && generate_.max_tokens != GenerateOptions::kModelsLimit)
      throw UsageError("--max-tokens must be 1 or more");
    const Model model(model_, options_);
    Dialogue dialogue(model, generate_, system_ ? *system_ : model.default_system_prompt(), reasoning_);

    const bool interactive = is_terminal(stdin) && is_terminal(stderr);
    const std::unique_ptr<LineReader> reader = interactive ? make_line_editor() : make_plain_reader();
    if (interactive) report_info("type a message, or /help; Ctrl-D leaves");
    return converse(*reader, dialogue) || interactive ? 0 : 1;
  }

 private:
  std::string model_;
  ModelOptions options_;
  GenerateOptions generate_{.default_max_tokens = kDefaultReplyTokens};
  std::optional<std::string> system_;
  ReasoningFlags reasoning_;
};

}  // namespace

std::unique_ptr<Command> make_chat() { return std::make_unique<Chat>(); }

}  // namespace telquel::cli
