#include "engine/tokenizer_fit.h"

#include <algorithm>

#include "base/error.h"
#include "engine/generation_config.h"

namespace telquel {
namespace {

// Up to this many unused ids always count as padding. Small vocabularies are padded the most for their size:
// 256 bytes and a few control tokens may be padded to 512.
constexpr int64_t kSmallPadding = 256;

// Returns the reason why the tokenizer does not match the model, or an empty string if it matches.
std::string find_misfit(const Tokenizer& tokenizer, const Checkpoint& checkpoint, int64_t vocabulary) {
  // Tokens such as a pad or an image marker are often added to a tokenizer without an embedding row in the
  // model. They are tolerated here, and cause an error only if a prompt uses them.
  for (auto id = static_cast<TokenId>(vocabulary); id < tokenizer.size(); ++id) {
    if (tokenizer.contains(id) && !tokenizer.is_added(id))
      return fmt::format("it has {} ids, and the model only {}", tokenizer.size(), vocabulary);
  }
  int64_t unused = 0;
  for (TokenId id = 0; id < vocabulary; ++id) unused += tokenizer.contains(id) ? 0 : 1;
  if (!is_padding(unused, vocabulary))
    return fmt::format("it has {} ids, and the model {}", vocabulary - unused, vocabulary);
  // Two vocabularies may be close in size, so also check that the tokenizer has the model's end-of-text
  // token. Skip that for a NANO file, which names none, and when --set has replaced it.
  if (unused <= kSmallPadding || (checkpoint.folder().empty() && !checkpoint.is_gguf()) ||
      checkpoint.config().is_override("eos_token_id"))
    return "";
  const GenerationConfig ends = read_end_of_text(checkpoint, nullptr);
  for (const TokenId id : ends.eos) {
    if (id < vocabulary && !tokenizer.contains(id))
      return fmt::format("it lacks the model's end-of-text token, {}", id);
  }
  return "";
}

}  // namespace

// Large vocabularies are padded by a few percent at most, so a tenth leaves a wide margin.
bool is_padding(int64_t unused, int64_t vocabulary) {
  return unused <= std::max(kSmallPadding, vocabulary / 10);
}

void check_tokenizer_fit(const Tokenizer& tokenizer, const Runtime& runtime, const ModelOptions& options) {
  const std::string misfit = find_misfit(tokenizer, runtime.checkpoint(), runtime.program().vocabulary());
  if (misfit.empty()) return;
  std::string source = tokenizer.folder().string();
  if (source.empty()) source = options.tokenizer.empty() ? "the file itself" : options.tokenizer;
  refuse_unless_forced(
      options.force, options.reporter, ErrorCode::kBadFile,
      fmt::format("the tokenizer in {} does not fit {}: {}; give the model's own with --tokenizer", source,
                  runtime.checkpoint().path().string(), misfit));
}

}  // namespace telquel
