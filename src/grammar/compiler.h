#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "chat/reply/reply_format.h"
#include "grammar/constraint.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

namespace constraint {
class TokenTable;
}

// Compiles JSON schemas and tool rules into constraints for one model (constrained decoding). It is
// thread-safe, and does no work until first used. An invalid schema throws kInvalidArgument, and a schema
// that cannot be enforced throws kUnsupported; both errors name the keyword and its path.
class ConstraintCompiler {
 public:
  // `vocabulary` is the number of logits. `tokenizer` must outlive the compiler, and the compiler must
  // outlive its constraints.
  ConstraintCompiler(const Tokenizer& tokenizer, int64_t vocabulary, std::span<const TokenId> eos);
  ~ConstraintCompiler();

  // Returns a constraint for a reply that is a single JSON value.
  std::unique_ptr<Constraint> for_schema(std::string_view json_schema) const;

  // Returns a constraint for a chat reply, or null if neither format.rules nor a strict tool restricts it.
  std::unique_ptr<Constraint> for_reply(const ReplyFormat& format) const;
  // Like for_reply(), but returns `count` constraints, which share one compiled grammar.
  std::vector<std::unique_ptr<Constraint>> for_replies(const ReplyFormat& format, int64_t count) const;

 private:
  void follow_prefill(const std::string& prefill,
                      std::span<const std::unique_ptr<Constraint>> constraints) const;

  const Tokenizer& tokenizer_;
  int64_t vocabulary_;
  std::vector<TokenId> eos_;
  mutable std::once_flag once_;
  mutable std::unique_ptr<const constraint::TokenTable> tokens_;
};

}  // namespace telquel
