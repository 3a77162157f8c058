#include "server/served_model.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/error.h"
#include "engine/constraint/compiler.h"
#include "server/reasoning_budget.h"

namespace telquel::server {
namespace {

const Tokenizer& tokenizer_of(const Engine& engine) {
  if (engine.traits().tokenizer == nullptr)
    fail(ErrorCode::kNotFound,
         "this model has no tokenizer, which a server needs; name one with --tokenizer");
  return *engine.traits().tokenizer;
}

// Agents send the protocols' levels to every model, and a model has a few of its own. Some reasoning never
// becomes none, and of two levels that are as near, the higher wins.
std::string nearest_effort(const std::string& wanted, const std::vector<std::string>& known) {
  constexpr auto kLevels =
      std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});
  const int64_t rank = std::ranges::find(kLevels, wanted) - kLevels.begin();
  for (int64_t distance = 0; rank < std::ssize(kLevels) && distance < std::ssize(kLevels); ++distance) {
    for (const int64_t other : {rank + distance, rank - distance}) {
      if (other >= 0 && other < std::ssize(kLevels) && std::ranges::count(known, kLevels[other]) > 0)
        return std::string(kLevels[other]);
    }
  }
  return wanted;
}

}  // namespace

ServedModel::ServedModel(std::string_view location, std::string name, const ModelOptions& options,
                         Steering steering)
    : name_(std::move(name)),
      steering_(std::move(steering)),
      engine_(location, options),
      tokenizer_(tokenizer_of(engine_)),
      chat_(tokenizer_, options.chat_template),
      loaded_at_(std::time(nullptr)),
      driver_(engine_) {
  try {
    chat_.encoder();
  } catch (const Error& error) {
    if (!options.chat_template.empty()) throw;
    log_warning(options.reporter, fmt::format("only /v1/completions can generate: {}", error.what()));
  }
}

Conversation ServedModel::with_known_effort(Conversation conversation) const {
  constexpr std::string_view kKey = "reasoning_effort";
  JsonValue variables = JsonValue::try_parse(conversation.variables).value_or(JsonValue());
  if (variables[kKey].kind != JsonValue::Kind::kString) return conversation;
  variables.set(kKey, JsonValue::string(nearest_effort(variables[kKey].text, chat_.encoder().efforts())));
  conversation.variables = variables.dump();
  return conversation;
}

std::vector<TokenId> ServedModel::encode(const Conversation& conversation) const {
  return chat_.encoder().encode(with_known_effort(conversation));
}

std::string ServedModel::render(const Conversation& conversation) const {
  return chat_.encoder().render(with_known_effort(conversation));
}

Plan ServedModel::plan(const Task& task) const {
  Plan plan;
  if (task.conversation) {
    const Conversation conversation = with_known_effort(*task.conversation);
    plan.prompts.push_back(chat_.encoder().encode(conversation));
    plan.format = chat_.reply_format(conversation, task.rules);
  }
  for (const Prompt& prompt : task.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    plan.prompts.push_back(text != nullptr ? tokenizer_.encode(*text, tokenizer_.prompt_options())
                                           : std::get<std::vector<TokenId>>(prompt));
  }
  for (const std::vector<TokenId>& prompt : plan.prompts) {
    if (std::ssize(prompt) > traits().context) throw Failure::overflow(std::ssize(prompt), traits().context);
  }
  return plan;
}

std::unique_ptr<Constraint> ServedModel::constrain(const Task& task, const Plan& plan,
                                                   std::span<const TokenId> prompt) const {
  std::unique_ptr<Constraint> constraint;
  if (plan.format) {
    constraint = engine_.constraints().for_reply(*plan.format);
    const int64_t longest = std::min(task.options.max_tokens, traits().context - std::ssize(prompt));
    if (task.reasoning_budget && *task.reasoning_budget < longest - 1)
      constraint =
          limit_reasoning(*task.reasoning_budget, plan.format->syntax, tokenizer_, std::move(constraint));
  } else if (!task.rules.json_schema.empty()) {
    constraint = engine_.constraints().for_schema(task.rules.json_schema);
  }
  return steering_ ? steering_(tokenizer_, prompt, std::move(constraint)) : std::move(constraint);
}

std::vector<std::unique_ptr<Job>> ServedModel::start(const Task& task, const Plan& plan) {
  std::vector<std::unique_ptr<Job>> jobs;
  for (const std::vector<TokenId>& prompt : plan.prompts) {
    for (int64_t choice = 0; choice < task.choices; ++choice) {
      GenerateOptions options = task.options;
      if (options.sampling.seed) *options.sampling.seed += choice;
      jobs.push_back(driver_.submit(prompt, std::move(options), constrain(task, plan, prompt)));
    }
  }
  return jobs;
}

}  // namespace telquel::server
