#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/checkpoint.h"
#include "tokenizer/tokenizer.h"

// What `rewrite` writes to standard error. Scripts parse these reports, so their keys and order must not
// change.
namespace telquel::cli {

// Prints `text` and a newline to standard error. On a terminal, control characters are escaped.
void print_report(std::string_view text);

// Prints what each of the folders in `roots` holds, after a search of them has found no checkpoint.
void print_inspected(std::span<const Path> roots);

struct RewriteSetup {
  Path checkpoint;
  std::optional<Path> architecture_script;
  Path tokenizer;
  bool rewrite_mode;
};
void print_setup(const RewriteSetup& setup);

// Formats the top `count` tokens as the line "raw top tokens: [...]". `logits` must not hold a NaN.
std::string describe_top_tokens(std::span<const float> logits, int64_t count, const Tokenizer& tokenizer);

struct RewriteMetrics {
  int64_t parameters;
  int64_t prompt_tokens;
  int64_t generated_tokens;
  double elapsed_seconds;
  std::span<const TokenId> blocked;
  bool on_host;  // the model runs on the CPU, so it uses no GPU memory
};
void print_metrics(const RewriteSetup& setup, const Checkpoint& checkpoint, const RewriteMetrics& metrics);

}  // namespace telquel::cli
