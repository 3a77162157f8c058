#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "verify/trace.h"

// Oracle files: the best tokens after each position of a run, as JSON lines (docs/reference/command-line.md).

namespace telquel::verify {

std::vector<TokenId> read_oracle_prompt(const Path& path);

// The token fed at each decode step.
std::vector<TokenId> read_oracle_inputs(const Path& path);

// The whole file: the prompt, the tokens fed, and what was predicted after each.
Trace read_oracle(const Path& path);

class OracleWriter {
 public:
  OracleWriter(const Path& path, std::span<const TokenId> prompt, int64_t context, int64_t top_k);

  // Call each in order of position, starting with the prefill's logits. Either may run ahead of the other.
  void add_token(TokenId id);
  void add_logits(std::span<const float> logits);
  void commit() { file_.commit(); }

 private:
  void write_records();

  OutputFile file_;
  int64_t prompt_size_;
  int64_t top_k_;
  int64_t step_ = -1;  // of the next record; -1 is the prefill
  // The tokens and rankings of records that are not written yet.
  std::deque<TokenId> inputs_;
  std::deque<std::string> rankings_;
};

}  // namespace telquel::verify
