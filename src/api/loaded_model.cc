#include "api/loaded_model.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace telquel {

LoadedModel::LoadedModel(std::string_view name, const ModelOptions& options) : engine_(name, options) {
  if (engine_.traits().tokenizer != nullptr) chat_format_.emplace(tokenizer(), options.chat_template);
}

const Tokenizer& LoadedModel::tokenizer() const {
  if (engine_.traits().tokenizer == nullptr)
    fail(ErrorCode::kNotFound, "this model has no tokenizer; give token ids, or name a tokenizer");
  return *engine_.traits().tokenizer;
}

const ChatFormat& LoadedModel::chat_format() const {
  if (!chat_format_) fail(ErrorCode::kNotFound, "this model has no tokenizer, which a chat needs; name one");
  return *chat_format_;
}

ReplyPlan LoadedModel::plan_chat(const Conversation& conversation, ReplyRules rules,
                                 const GenerateOptions& options) const {
  ReplyPlan plan;
  const int64_t length = std::ssize(plan.prompts.emplace_back(chat_format().encoder().encode(conversation)));
  plan.format = chat_format().reply_format(conversation, std::move(rules));
  // A reasoning budget that is longer than the reply can be needs no constraint, so it is accepted even for a
  // model that does not reason.
  const ModelTraits& model = engine_.traits();
  const int64_t room = std::min(model.generation.max_tokens(options, length), model.context - length);
  if (options.reasoning_budget && *options.reasoning_budget < room - 1)
    plan.reasoning = ReasoningLimit{.tokens = *options.reasoning_budget};
  return plan;
}

std::vector<std::unique_ptr<Constraint>> LoadedModel::constrain(const ReplyPlan& plan, int64_t count) const {
  std::vector<std::unique_ptr<Constraint>> constraints =
      engine_.constraints().for_replies(plan.format, count);
  for (std::unique_ptr<Constraint>& own : constraints) {
    if (plan.reasoning) own = limit_reasoning(*plan.reasoning, plan.format, tokenizer(), std::move(own));
  }
  return constraints;
}

}  // namespace telquel
