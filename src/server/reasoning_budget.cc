#include "server/reasoning_budget.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace telquel::server {
namespace {

class ReasoningBudget final : public Constraint {
 public:
  ReasoningBudget(int64_t budget, TokenId open, TokenId close, bool is_reasoning,
                  std::unique_ptr<Constraint> rules)
      : left_(budget), open_(open), close_(close), is_reasoning_(is_reasoning), rules_(std::move(rules)) {}

  // The rules may forbid the end for a moment, as inside a character.
  void mask(std::span<float> scores) override {
    if (rules_) rules_->mask(scores);
    if (!is_reasoning_ || left_ > 0 || close_ >= std::ssize(scores) || std::isinf(scores[close_])) return;
    std::ranges::fill(scores, -INFINITY);
    scores[close_] = 0;
  }

  void accept(TokenId id) override {
    if (rules_) rules_->accept(id);
    if (is_reasoning_) --left_;
    is_reasoning_ = is_reasoning_ ? id != close_ : id == open_ && !is_answering_;
    is_answering_ = is_answering_ || id == close_;
  }

  bool complete() const override { return rules_ && rules_->complete(); }

 private:
  int64_t left_;
  TokenId open_, close_;
  bool is_reasoning_;
  bool is_answering_ = false;
  std::unique_ptr<Constraint> rules_;
};

}  // namespace

std::unique_ptr<Constraint> limit_reasoning(int64_t budget, const ReplySyntax& syntax,
                                            const Tokenizer& tokenizer, std::unique_ptr<Constraint> rules) {
  if (syntax.think_close.empty()) return rules;
  const std::optional<TokenId> open = tokenizer.find(syntax.think_open);
  const std::optional<TokenId> close = tokenizer.find(syntax.think_close);
  if (!open || !close) {
    fail(ErrorCode::kUnsupported,
         "budget_tokens is not supported for this model, which has no single token for {}; leave it out",
         quote(open ? syntax.think_close : syntax.think_open));
  }
  return std::make_unique<ReasoningBudget>(budget, *open, *close, syntax.starts_in_reasoning,
                                           std::move(rules));
}

}  // namespace telquel::server
