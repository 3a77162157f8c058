#include "base/error.h"
#include "server/routes/fields.h"
#include "server/routes/openai.h"
#include "server/routes/routes.h"

namespace telquel::server {
namespace {

using Kind = Json::Kind;

constexpr int64_t kDefaultLength = 16;  // OpenAI's default max_tokens for this route

// Returns one entry of top_logprobs, which always lists the chosen token too. If several tokens have the same
// text, the likeliest is kept.
Json write_alternatives(const Reply& reply, const ScoredToken& token) {
  if (!token.logprobs) return nullptr;
  Json alternatives = Json::object();
  const auto list = [&](TokenId id, float logprob) {
    if (Json& entry = alternatives.slot(token_text(reply, id)); entry.is_null())
      entry = write_logprob(logprob);
  };
  for (const auto& [id, logprob] : token.logprobs->top) list(id, logprob);
  list(token.id, token.logprobs->logprob);
  return alternatives;
}

class CompletionWriter final : public ChunkWriter {
 public:
  CompletionWriter(const JsonCursor& body, bool has_logprobs)
      : ChunkWriter({"cmpl-", "text_completion", "text_completion"}, body, has_logprobs) {}

  void extend_part(const Reply& reply, std::string_view text) override {
    emit_chunk(reply, Json::object({{"text", text}}), reply.choice().fresh_tokens());
  }

 private:
  Json whole_choice(const Choice& choice) const override {
    return Json::object({{"text", choice.joined(Part::Kind::kText)}});
  }

  Json empty_change() const override { return Json::object({{"text", ""}}); }

  Json logprobs(const Reply& reply, std::span<const ScoredToken> tokens) const override {
    const auto logprob_of = [](const ScoredToken& t) {
      return t.logprobs ? write_logprob(t.logprobs->logprob) : Json();
    };
    return Json::object(
        {{"tokens",
          Json::written_array(tokens, [&](const ScoredToken& t) { return token_text(reply, t.id); })},
         {"token_ids", Json::written_array(tokens, [](const ScoredToken& t) { return t.id; })},
         {"token_logprobs", Json::written_array(tokens, logprob_of)},
         {"top_logprobs",
          Json::written_array(tokens, [&](const ScoredToken& t) { return write_alternatives(reply, t); })},
         {"text_offset", Json::written_array(tokens, [](const ScoredToken& t) { return t.offset; })}});
  }
};

Prompt read_prompt(const JsonCursor& prompt) {
  if (prompt.is(Kind::kString)) return prompt.text();
  if (!prompt.is(Kind::kArray)) prompt.reject("must be a string or a list of token ids");
  return read_ids(prompt);
}

std::vector<Prompt> read_prompts(const JsonCursor& given, int64_t choices) {
  const std::vector<Json>& items = given.value().items;
  if (!given.is(Kind::kArray) || items.empty() || items[0].kind == Kind::kNumber) return {read_prompt(given)};
  if (std::ssize(items) * choices > kMostChoices)
    given.reject(fmt::format("and n ask for more than {} choices", kMostChoices));
  std::vector<Prompt> prompts;
  for (const JsonCursor& prompt : given.items()) prompts.push_back(read_prompt(prompt));
  return prompts;
}

}  // namespace

GenerationRequest read_completion(const JsonCursor& body) {
  GenerationRequest task = read_generation(body, kDefaultLength);
  task.choices = body["n"].integer(1, kMostChoices).value_or(1);
  refuse_any(body, {{"best_of", std::to_string(task.choices)},
                    {"suffix", R"("")"},
                    {"tools", "[]", "use /v1/chat/completions"},
                    {"top_logprobs", "0", "use logprobs"}});
  task.prompts = read_prompts(body["prompt"], task.choices);
  task.prompt_options = read_prompt_options(body);
  task.rules.json_schema = read_output_format(body["response_format"], "json_schema");
  task.options.reasoning_budget.reset();  // clients send the same extra fields here as with a chat
  task.echo = body["echo"].flag_or(false);
  if (const JsonCursor logprobs = body["logprobs"]; logprobs.value().text != "false")
    task.options.logprobs = logprobs.integer(0, kMostAlternatives);
  task.options.prompt_logprobs = task.echo && task.options.logprobs.has_value();
  task.writer = std::make_unique<CompletionWriter>(body, task.options.logprobs.has_value());
  return task;
}

}  // namespace telquel::server
