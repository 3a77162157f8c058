#include "cli/command.h"

#include <fmt/core.h>

namespace telquel::cli {

void declare_model(Flags& flags, std::string& model) {
  flags.text("MODEL", "", model, "A folder, a weights file, or a hub name such as openai-community/gpt2");
}

void require_model(const std::string& model) {
  if (model.empty()) throw UsageError("MODEL is required: a folder, a weights file or a hub name");
}

void declare_parse_special(Flags& flags, bool& parse_special) {
  flags.flag("--parse-special", parse_special,
             "Read control tokens in the text, even if the tokenizer would not");
}

std::string describe_drafts(const DraftCounts& drafts) {
  return drafts.accepted > 0 ? fmt::format(" ({} from drafts)", drafts.accepted) : "";
}

}  // namespace telquel::cli
