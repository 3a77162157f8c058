#include "grammar/reasoning_budget.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "base/error.h"
#include "chat/reply/call_markup.h"
#include "chat/reply/reply_text.h"

namespace telquel {
namespace {

// Returns the control token that opens a tool call, if the format has one. That token also ends reasoning
// that was never closed.
std::optional<TokenId> find_call_opener(const ReplyFormat& format, const Tokenizer& tokenizer) {
  if (!format.may_call()) return std::nullopt;
  const Markers markers(tokenizer);
  const std::string open = call_markup(format.syntax.calls, markers).open;
  return markers.is_control(open[0]) ? tokenizer.find(Markers::spell(open.substr(0, 1))) : std::nullopt;
}

// Forces the end-of-reasoning marker once the budget is spent. It finds the start and the end of reasoning by
// the same rules as ReplyParser.
class ReasoningBudget final : public Constraint {
 public:
  ReasoningBudget(ReasoningLimit limit, const ReplyFormat& format, const Tokenizer& tokenizer,
                  std::unique_ptr<Constraint> rules)
      : tokenizer_(tokenizer),
        left_(limit),
        open_(*tokenizer.find(format.syntax.think_open)),
        close_(*tokenizer.find(format.syntax.think_close)),
        call_opener_(find_call_opener(format, tokenizer)),
        phase_(format.syntax.starts_in_reasoning ? Phase::kReasoning : Phase::kStart),
        rules_(std::move(rules)) {}

  void prepare() override { rules_->prepare(); }
  bool is_prepared() const override { return !rules_ || rules_->is_prepared(); }

  // The end-of-reasoning marker is forced only when `rules_` allows it, which it may not do in the middle of
  // a UTF-8 character.
  void mask(std::span<float> scores) override {
    if (rules_) rules_->mask(scores);
    const bool is_plain_text = phase_ == Phase::kAnswer && !tokenizer_.is_special(open_);
    if (!left_.may_begin && !is_plain_text && open_ < std::ssize(scores)) scores[open_] = -INFINITY;
    if (phase_ != Phase::kReasoning || left_.tokens > 0) return;
    if (close_ >= std::ssize(scores) || std::isinf(scores[close_])) return;
    std::ranges::fill(scores, -INFINITY);
    scores[close_] = 0;
  }

  void accept(TokenId id) override {
    if (rules_) rules_->accept(id);
    if (phase_ == Phase::kReasoning) {
      --left_.tokens;
      if (id == close_ || id == call_opener_) phase_ = Phase::kAnswer;
    } else if (phase_ == Phase::kStart && !is_blank(id)) {
      phase_ = id == open_ ? Phase::kReasoning : Phase::kAnswer;
    }
  }

  bool complete() const override { return rules_ && rules_->complete(); }

 private:
  enum class Phase { kStart, kReasoning, kAnswer };

  bool is_blank(TokenId id) const {
    if (id == open_ || id == close_ || id == call_opener_) return false;
    return !tokenizer_.contains(id) || tokenizer_.is_special(id) ||
           tokenizer_.bytes(id, false).find_first_not_of(kJsonSpace) == std::string::npos;
  }

  const Tokenizer& tokenizer_;
  ReasoningLimit left_;
  TokenId open_, close_;
  std::optional<TokenId> call_opener_;
  Phase phase_;
  std::unique_ptr<Constraint> rules_;
};

}  // namespace

std::unique_ptr<Constraint> limit_reasoning(ReasoningLimit limit, const ReplyFormat& format,
                                            const Tokenizer& tokenizer, std::unique_ptr<Constraint> rules) {
  if (format.syntax.think_close.empty()) return rules;
  for (const std::string& marker : {format.syntax.think_open, format.syntax.think_close}) {
    if (tokenizer.find(marker)) continue;
    fail(ErrorCode::kUnsupported, "{} is not supported for this model, which has no single token for {}",
         limit.may_begin ? "a reasoning budget" : "turning thinking off", quote(marker));
  }
  return std::make_unique<ReasoningBudget>(limit, format, tokenizer, std::move(rules));
}

}  // namespace telquel
