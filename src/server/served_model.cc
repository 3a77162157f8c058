#include "server/served_model.h"

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "chat/efforts.h"
#include "chat/formats/continuation.h"
#include "chat/variables.h"

namespace telquel::server {
namespace {

const Tokenizer& tokenizer_of(const Engine& engine) {
  if (engine.traits().tokenizer == nullptr)
    fail(ErrorCode::kNotFound,
         "this model has no tokenizer, which a server needs; name one with --tokenizer");
  return *engine.traits().tokenizer;
}

std::string nearest_listed_effort(std::string_view wanted, const std::vector<std::string>& known) {
  return nearest_effort(wanted, [&](std::string_view level) { return std::ranges::count(known, level) > 0; });
}

// Counting or showing a prompt must give the one that generation would use, so a final assistant message is
// continued here too, unless the conversation opens no reply.
Conversation as_prompt(Conversation conversation) {
  return conversation.open_reply ? continued_by_default(std::move(conversation)) : conversation;
}

bool turns_thinking_off(const Conversation& conversation) {
  const JsonValue variables = variables_of(conversation);
  for (const char* key : {"enable_thinking", "thinking"}) {
    if (variables[key].kind == JsonValue::Kind::kBoolean) return variables[key].text == "false";
  }
  return variables["reasoning_effort"].text == "none" && variables["thinking_mode"].text != "thinking";
}

// Turning thinking off is enforced by a constraint, because many chat formats have no switch for it, and a
// model may ignore the one that it has.
std::optional<ReasoningLimit> reasoning_limit(const GenerationRequest& task, int64_t room) {
  if (turns_thinking_off(*task.conversation)) return ReasoningLimit{.may_begin = false};
  if (!task.reasoning_budget || *task.reasoning_budget >= room - 1) return std::nullopt;
  return ReasoningLimit{.tokens = *task.reasoning_budget};
}

}  // namespace

ServedModel::ServedModel(std::string_view location, std::string name, const ModelOptions& options,
                         Steering steering)
    : name_(std::move(name)),
      steering_(std::move(steering)),
      reporter_(options.reporter),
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

void ServedModel::check_files() const {
  try {
    engine_.check_files();
  } catch (const Error& error) {
    const std::string message = fmt::format("the server must be restarted: {}", error.what());
    if (!change_logged_.exchange(true)) log_warning(reporter_, message);
    throw Failure(503, message);
  }
}

void ServedModel::check_health() const {
  check_files();
  if (engine_.has_device_failed()) throw Failure(503, "the model's device failed in the last step");
}

Conversation ServedModel::with_known_effort(Conversation conversation) const {
  constexpr std::string_view kKey = "reasoning_effort";
  if (const JsonValue effort = variables_of(conversation)[kKey]; effort.kind == JsonValue::Kind::kString)
    set_variable(conversation, kKey,
                 JsonValue::string(nearest_listed_effort(effort.text, chat_.encoder().efforts())));
  return conversation;
}

std::vector<TokenId> ServedModel::encode(const Conversation& conversation) const {
  return chat_.encoder().encode(as_prompt(with_known_effort(conversation)));
}

std::string ServedModel::render(const Conversation& conversation) const {
  return chat_.encoder().render(as_prompt(with_known_effort(conversation)));
}

Plan ServedModel::plan(const GenerationRequest& task) const {
  Plan plan;
  if (task.conversation) {
    if (task.conversation->messages.empty())
      fail(ErrorCode::kInvalidArgument, "{} holds no message", task.history_key);
    const Conversation conversation = continued_by_default(with_known_effort(*task.conversation));
    plan.prompts.push_back(chat_.encoder().encode(conversation));
    plan.format = chat_.reply_format(conversation, task.rules);
    const int64_t length = std::ssize(plan.prompts[0]);
    plan.reasoning = reasoning_limit(
        task, std::min(traits().generation.max_tokens(task.options, length), traits().context - length));
  }
  for (const Prompt& prompt : task.prompts) {
    const auto* text = std::get_if<std::string>(&prompt);
    plan.prompts.push_back(text != nullptr ? encode_raw_prompt(tokenizer_, *text, task.prompt_options)
                                           : std::get<std::vector<TokenId>>(prompt));
  }
  const int64_t longest = traits().context - (task.options.max_tokens != 0 ? 1 : 0);
  for (const std::vector<TokenId>& prompt : plan.prompts) {
    if (std::ssize(prompt) > longest) throw Failure::overflow(std::ssize(prompt), traits().context);
  }
  return plan;
}

// A constraint for each reply, or null for one that has none.
std::vector<std::unique_ptr<Constraint>> ServedModel::constrain(const GenerationRequest& task,
                                                                const Plan& plan) const {
  std::vector<std::unique_ptr<Constraint>> constraints = engine_.constraints().for_replies(
      plan.format ? *plan.format : ReplyFormat{.rules = task.rules}, task.replies());
  for (size_t reply = 0; reply < constraints.size(); ++reply) {
    std::unique_ptr<Constraint>& own = constraints[reply];
    if (plan.reasoning) own = limit_reasoning(*plan.reasoning, *plan.format, tokenizer_, std::move(own));
    if (steering_) own = steering_(tokenizer_, plan.prompts[reply / task.choices], std::move(own));
  }
  return constraints;
}

std::vector<std::unique_ptr<RequestHandle>> ServedModel::start(const GenerationRequest& task,
                                                               const Plan& plan,
                                                               const std::stop_token& interruption) {
  check_files();
  std::vector<std::unique_ptr<RequestHandle>> jobs;
  for (std::unique_ptr<Constraint>& constraint : constrain(task, plan)) {
    if (interruption.stop_requested()) throw Failure::interruption();
    GenerateOptions options = task.options;
    if (options.sampling.seed) *options.sampling.seed += jobs.size() % task.choices;
    std::optional<ChatReading> chat;
    if (plan.format) chat = {*plan.format};
    jobs.push_back(driver_.submit(plan.prompts[jobs.size() / task.choices], std::move(options),
                                  std::move(constraint), std::move(chat),
                                  {task.cache_scope, /*is_extra=*/!jobs.empty(), task.on_reply_finished}));
  }
  return jobs;
}

}  // namespace telquel::server
