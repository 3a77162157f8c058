#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "chat/chat_format.h"
#include "engine/engine.h"
#include "grammar/reasoning_budget.h"

namespace telquel {

// A request after tokenization: its prompts as token ids, and the constraints on the replies.
struct ReplyPlan {
  std::vector<std::vector<TokenId>> prompts;  // a chat request has exactly one
  ReplyFormat format;                         // for raw prompts, only its JSON schema is set
  std::optional<ReasoningLimit> reasoning;
};

// Holds a model's engine and chat format, and turns a conversation into prompt tokens and constraints. The
// server and the public Model class (and so C, Python and the command line) are built on it. It is
// thread-safe.
class LoadedModel {
 public:
  LoadedModel(std::string_view name, const ModelOptions& options);

  Engine& engine() { return engine_; }
  const Engine& engine() const { return engine_; }

  // These two throw if the model has no tokenizer.
  const Tokenizer& tokenizer() const;
  const ChatFormat& chat_format() const;
  bool has_chat_format() const { return chat_format_ && chat_format_->exists(); }

  ReplyPlan plan_chat(const Conversation& conversation, ReplyRules rules,
                      const GenerateOptions& options) const;

  // A constraint for each of `count` replies. They are null if nothing restricts the replies.
  std::vector<std::unique_ptr<Constraint>> constrain(const ReplyPlan& plan, int64_t count) const;

 private:
  Engine engine_;
  std::optional<ChatFormat> chat_format_;  // set only if the model has a tokenizer
};

}  // namespace telquel
