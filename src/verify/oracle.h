#pragma once

#include <deque>
#include <span>
#include <string>
#include <vector>

#include "base/os/file.h"
#include "verify/trace.h"

// An oracle file records the top-k tokens predicted at each step of a run, as JSON lines
// (docs/reference/command-line.md).

namespace telquel::verify {

std::vector<TokenId> read_oracle_prompt(const Path& path);

// Reads the token that was fed at each decode step.
std::vector<TokenId> read_oracle_inputs(const Path& path);

// Reads a whole oracle file: the prompt, the token fed at each decode step, and the top-k tokens predicted
// after the prefill and after each step.
Trace read_oracle(const Path& path);

class OracleWriter {
 public:
  OracleWriter(const Path& path, std::span<const TokenId> prompt, int64_t context, int64_t top_k);

  // Call both functions in order of position, starting with add_logits() for the prefill. The calls need not
  // alternate: a record is written once it has both its token and its logits.
  void add_token(TokenId id);
  void add_logits(std::span<const float> logits);
  void commit() { file_.commit(); }

 private:
  void write_records();

  OutputFile file_;
  int64_t prompt_size_;
  int64_t top_k_;
  int64_t step_ = -1;  // the decode step of the next record; -1 is the prefill
  // The tokens and rankings of records that are not written yet.
  std::deque<TokenId> inputs_;
  std::deque<std::string> rankings_;
};

}  // namespace telquel::verify
