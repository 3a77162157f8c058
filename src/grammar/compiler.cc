#include "grammar/compiler.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include "grammar/reply_grammar.h"
#include "grammar/token_table.h"

namespace telquel {
namespace constraint {
namespace {

constexpr int64_t kCompileUnits = 20'000'000;
constexpr int64_t kTokenUnits = 4'000'000;
constexpr size_t kMostMasks = 256;

struct CompiledReply {
  CompiledReply(const ReplyFormat& format, const Markers& markers, Enforced enforced = Enforced::kAllTools)
      : root(add_reply(grammar, format, markers, enforced)) {
    if (enforced == Enforced::kAllTools && format.rules.tool_choice == ToolChoice::kRequired &&
        !std::ranges::all_of(format.tools, &Tool::strict))
      to_loosen = format;
  }

  Budget budget{kCompileUnits, "the schema is too large or too intricate to enforce; simplify it"};
  Grammar grammar{budget};
  Node root;
  // Kept for GrammarConstraint::or_loosen() if the grammar enforces the schema of a tool that is not strict.
  std::optional<ReplyFormat> to_loosen;
};

// Constrains one reply to a grammar. It shares no mutable state with other replies, so even whether it runs
// out of budget does not depend on other requests.
class GrammarConstraint final : public Constraint {
 public:
  GrammarConstraint(const TokenTable& tokens, std::shared_ptr<const CompiledReply> compiled)
      : tokens_(tokens), compiled_(std::move(compiled)), state_(matcher_.start(compiled_->root)) {}

  void prepare() override { current_mask(); }
  bool is_prepared() const override { return masks_.contains(state_); }

  void mask(std::span<float> scores) override {
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    const TokenMask& allowed = current_mask();
    for (size_t word = 0; word < allowed.size(); ++word) {
      const std::span<float> part =
          scores.subspan(64 * word, std::min<size_t>(64, scores.size() - 64 * word));
      if (allowed[word] == 0) {
        std::ranges::fill(part, kNever);
        continue;
      }
      const uint64_t present = ~uint64_t{0} >> (64 - part.size());
      for (uint64_t banned = ~allowed[word] & present; banned != 0; banned &= banned - 1)
        part[std::countr_zero(banned)] = kNever;
    }
  }

  void accept(TokenId id) override {
    if (tokens_.is_eos(id) && matcher_.may_end(state_)) return;  // reached only with ignore_eos
    or_loosen([&] { follow(id); });
    if (compiled_->to_loosen) written_.push_back(id);
  }

  bool complete() const override { return complete_; }

 private:
  // Runs `work`, with a fallback so that a non-strict tool never ends a reply with an error. If matching one
  // token exhausts the budget, the reply so far is replayed on a looser grammar, which accepts any arguments
  // for non-strict tools, and `work` runs again.
  template <class Work>
  void or_loosen(const Work& work) {
    try {
      return work();
    } catch (const Error&) {
      if (!token_budget_.is_exhausted() || !compiled_->to_loosen) throw;
    }
    compiled_ = std::make_shared<const CompiledReply>(*compiled_->to_loosen, tokens_.markers(),
                                                      Enforced::kStrictTools);
    token_budget_.refill();
    matcher_ = Matcher(compiled_->grammar, token_budget_);
    masks_.clear();
    state_ = matcher_.start(compiled_->root);
    for (const TokenId id : written_) follow(id);
    work();
  }

  void follow(TokenId id) {
    token_budget_.refill();
    state_ = tokens_.spelling(id).empty() ? Matcher::kDead : matcher_.advance(state_, tokens_.spelling(id));
    if (state_ == Matcher::kDead)
      fail(ErrorCode::kInvalidArgument, "the token {} does not fit the schema", id);
    if (matcher_.is_crowded()) {
      Matcher crowded = std::exchange(matcher_, Matcher(compiled_->grammar, token_budget_));
      state_ = matcher_.adopt(crowded, state_);
      masks_.clear();
    }
    complete_ = !matcher_.may_go_on(state_);
  }

  const TokenMask& current_mask() {
    if (const auto known = masks_.find(state_); known != masks_.end()) return known->second;
    if (masks_.size() == kMostMasks) masks_.clear();
    TokenMask mask;
    or_loosen([&] { mask = tokens_.allowed(matcher_, state_); });
    if (std::ranges::all_of(mask, [](uint64_t word) { return word == 0; }))
      fail(ErrorCode::kUnsupported, "the model's vocabulary has no token with which the schema could go on");
    return masks_[state_] = std::move(mask);
  }

  const TokenTable& tokens_;
  std::shared_ptr<const CompiledReply> compiled_;
  Budget token_budget_{kTokenUnits, "the schema leaves too many alternatives open at once; simplify it"};
  Matcher matcher_{compiled_->grammar, token_budget_};
  Matcher::State state_;
  std::map<Matcher::State, TokenMask> masks_;
  std::vector<TokenId> written_;  // the reply so far, kept only while or_loosen() may need to replay it
  bool complete_ = false;
};

}  // namespace
}  // namespace constraint

ConstraintCompiler::ConstraintCompiler(const Tokenizer& tokenizer, int64_t vocabulary,
                                       std::span<const TokenId> eos)
    : tokenizer_(tokenizer), vocabulary_(vocabulary), eos_(eos.begin(), eos.end()) {}

ConstraintCompiler::~ConstraintCompiler() = default;

std::unique_ptr<Constraint> ConstraintCompiler::for_schema(std::string_view json_schema) const {
  return for_reply({.rules = {.json_schema = std::string(json_schema)}});
}

std::unique_ptr<Constraint> ConstraintCompiler::for_reply(const ReplyFormat& format) const {
  return std::move(for_replies(format, 1).front());
}

std::vector<std::unique_ptr<Constraint>> ConstraintCompiler::for_replies(const ReplyFormat& format,
                                                                         int64_t count) const {
  std::vector<std::unique_ptr<Constraint>> constraints(count);
  if (!constraint::is_restricted(format)) return constraints;
  std::call_once(
      once_, [this] { tokens_ = std::make_unique<constraint::TokenTable>(tokenizer_, vocabulary_, eos_); });
  const auto compiled = std::make_shared<const constraint::CompiledReply>(format, tokens_->markers());
  for (std::unique_ptr<Constraint>& each : constraints)
    each = std::make_unique<constraint::GrammarConstraint>(*tokens_, compiled);
  if (!format.rules.json_schema.empty()) follow_prefill(format.syntax.prefill, constraints);
  return constraints;
}

// Feeds an assistant prefill to the constraints, since the schema applies to the whole content, including the
// part that is already in the prompt.
void ConstraintCompiler::follow_prefill(const std::string& prefill,
                                        std::span<const std::unique_ptr<Constraint>> constraints) const {
  const ByteRange whole{0, prefill.size()};
  for (const TokenId id : tokenizer_.encode(prefill, {.add_special = false, .plain = {&whole, 1}})) {
    try {
      for (const std::unique_ptr<Constraint>& each : constraints) each->accept(id);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::kInvalidArgument) throw;
      fail(error.code(),
           "the assistant's last message cannot be continued to JSON that satisfies the schema");
    }
  }
}

}  // namespace telquel
