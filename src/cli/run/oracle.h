#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/file.h"
#include "telquel/types.h"

// Oracle files: the best tokens after each position of a run, as JSON lines (docs/command-line.md).

namespace telquel::cli {

std::vector<TokenId> read_oracle_prompt(const Path& path);

// The token fed at each decode step.
std::vector<TokenId> read_oracle_inputs(const Path& path);

struct RankedToken {
  TokenId id;
  float logit;
  double logprob;
};

// Best first; ties go to the lowest id.
std::vector<RankedToken> best_tokens(std::span<const float> logits, int64_t count);

class OracleWriter {
 public:
  OracleWriter(const Path& path, std::span<const TokenId> prompt, int64_t context, int64_t top_k);

  // The prefill's logits come first, then each token and the logits that follow it.
  void add_token(TokenId id) { last_token_ = id; }
  void add_logits(std::span<const float> logits);
  void commit() { file_.commit(); }

 private:
  OutputFile file_;
  int64_t prompt_size_;
  int64_t top_k_;
  int64_t step_ = -1;  // of the next record; -1 is the prefill
  TokenId last_token_ = 0;
};

}  // namespace telquel::cli
