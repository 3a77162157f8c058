#include "server/routes/fields.h"

#include <algorithm>
#include <array>
#include <map>

#include "api/option_table.h"
#include "base/error.h"
#include "base/parse.h"
#include "chat/efforts.h"
#include "chat/paragraphs.h"
#include "chat/variables.h"

namespace telquel::server {
namespace {

using Kind = Json::Kind;

// Limits on a request's stop strings, stop ids and logit biases. The engine's single thread scans these lists
// for every token, so a long list would slow the replies of all clients.
constexpr size_t kMostStops = 64;
constexpr size_t kLongestStop = 1024;
constexpr size_t kMostBiases = 1 << 16;
constexpr size_t kMostStopIds = 1024;

// Clients of llama.cpp ask for a random seed with -1, which some send as an unsigned 32-bit number.
constexpr auto kNoSeeds = std::to_array<int64_t>({-1, UINT32_MAX});

// Fields of vLLM, llama.cpp and other servers that telquel does not implement. Their clients expect them to
// change the reply, so each is refused unless its value has no effect.
void refuse_extensions(const JsonCursor& body) {
  constexpr std::string_view kUseSchema = "use a JSON schema as the format of the response";
  refuse_any(body, {{"allowed_token_ids", "[]"},
                    {"bad_words", "[]"},
                    {"chat_template", R"("")", "start the server with --chat-template"},
                    {"documents", "[]"},
                    {"dry_multiplier", "0"},
                    {"dynatemp_range", "0"},
                    {"ebnf", R"("")", kUseSchema},
                    {"grammar", R"("")", kUseSchema},
                    {"guided_choice", "[]", kUseSchema},
                    {"guided_grammar", R"("")", kUseSchema},
                    {"guided_json", "", kUseSchema},
                    {"guided_regex", R"("")", kUseSchema},
                    {"include_stop_str_in_output", "false"},
                    {"json_schema", "", kUseSchema},
                    {"length_penalty", "1"},
                    {"lora", "[]"},
                    {"min_new_tokens", "0"},
                    {"min_tokens", "0"},
                    {"mirostat", "0|false"},
                    {"moderation", ""},
                    {"n_probs", "0", "use logprobs"},
                    {"no_repeat_ngram_size", "0"},
                    {"prompt_logprobs", "", "use echo and logprobs on /v1/completions"},
                    {"prompt_mode", ""},
                    {"regex", R"("")", kUseSchema},
                    {"safe_prompt", "false"},
                    {"samplers", "[]"},
                    {"structural_tag", "", kUseSchema},
                    {"structured_outputs", "", kUseSchema},
                    {"tfs_z", "1"},
                    {"thinking_budget", "-1", "use thinking.budget_tokens"},
                    {"thinking_token_budget", "-1", "use thinking.budget_tokens"},
                    {"top_a", "0"},
                    {"top_n_sigma", "-1|0"},
                    {"truncate_prompt_tokens", "", "a prompt is never cut"},
                    {"typical_p", "1"},
                    {"use_beam_search", "false"},
                    {"xtc_probability", "0"}});
}

// Returns the request's key for an option of api/option_table.h. A few options have different names in
// different APIs, and the first name that is present wins.
std::string_view key_of(const JsonCursor& body, std::string_view option) {
  static const std::map<std::string_view, std::vector<std::string_view>> kNames = {
      {"max_tokens",
       {"max_completion_tokens", "max_output_tokens", "max_new_tokens", "max_tokens", "n_predict",
        "num_predict"}},
      {"repetition_penalty", {"repetition_penalty", "repeat_penalty"}},
      {"repetition_window", {"repetition_window", "repeat_last_n"}},
      {"seed", {"seed", "random_seed"}},
      {"stop", {"stop_sequences", "stop"}},
  };
  if (const auto names = kNames.find(option); names != kNames.end()) {
    for (const std::string_view key : names->second) {
      if (body[key]) return key;
    }
  }
  return option;
}

// Normalises the stop strings to a list. Empty strings are dropped, because web forms send one for a field
// that was left blank.
Json standard_stops(const JsonCursor& given) {
  const std::vector<JsonCursor> places = given.is(Kind::kString) ? std::vector{given} : given.items();
  if (places.size() > kMostStops) given.reject(fmt::format("has more than {} strings", kMostStops));
  Json stops = Json::array();
  for (const JsonCursor& place : places) {
    const std::string stop = place.text_or("");
    if (stop.size() > kLongestStop) place.reject(fmt::format("has more than {} bytes", kLongestStop));
    if (!stop.empty()) stops.push(stop);
  }
  return stops;
}

// Converts llama.cpp's logit_bias, a list of [id, bias] pairs, to OpenAI's object that maps ids to biases.
Json standard_biases(const JsonCursor& given) {
  if (given.value().items.size() > kMostBiases)
    given.reject(fmt::format("has more than {} keys", kMostBiases));
  if (!given.is(Kind::kArray)) return given.value();
  Json biases = Json::object();
  for (const JsonCursor& entry : given.items()) {
    const std::vector<JsonCursor> pair = entry.items();
    if (pair.size() != 2 || !pair[0]) entry.reject("must be a token id and its bias");
    // Append directly, because Json::set would keep only one bias for a repeated id.
    biases.keys.push_back(std::to_string(*pair[0].integer(0, INT32_MAX)));
    biases.items.push_back(pair[1].value());
  }
  return biases;
}

// A negative seed stands for the unsigned number with the same bits.
Json standard_seed(const JsonCursor& given) {
  const std::string& digits = given.value().text;
  if (given.is(Kind::kNumber) && parse_number<uint64_t>(digits) > uint64_t{INT64_MAX}) return given.value();
  const int64_t seed = *given.integer(INT64_MIN, INT64_MAX);
  return std::ranges::count(kNoSeeds, seed) > 0 ? Json() : Json(static_cast<uint64_t>(seed));
}

// Converts a non-null field to the form that api/option_table.h expects, or to null for the default. This is
// where other servers' conventions and this server's size limits are applied.
Json standard_value(std::string_view option, const JsonCursor& given) {
  if (option == "max_tokens") return read_limit(given).value_or(INT32_MAX);
  if (option == "reasoning_budget" && !read_limit(given)) return {};
  if (option == "top_k" && given.integer(-1, INT32_MAX) == -1) return 0;  // -1 disables top_k in vLLM
  if (option == "seed") return standard_seed(given);
  if (option == "stop") return standard_stops(given);
  if (option == "logit_bias") return standard_biases(given);
  if (option == "stop_token_ids" && given.value().items.size() > kMostStopIds)
    given.reject(fmt::format("has more than {} ids", kMostStopIds));
  return given.value();
}

void read_options(const JsonCursor& body, GenerateOptions& options) {
  for (const Option& option : option_table(options)) {
    const std::string_view key = key_of(body, option.name);
    if (option.scope != Option::Scope::kEverywhere || !body[key]) continue;
    const Json value = standard_value(option.name, body[key]);
    if (!value.is_null()) option.set(JsonCursor(value, "", std::string(key)));
  }
}

void drop_encrypted(Json& value) {
  for (size_t i = 0; i < value.items.size(); ++i) {
    if (value.is_object() && value.keys[i].starts_with("encrypted_")) value.items[i] = {};
    drop_encrypted(value.items[i]);
  }
}

void set_level(Conversation& conversation, std::string_view level) {
  default_variable(conversation, "reasoning_effort", level);
  if (level == "none") set_thinking(conversation, false);
}

}  // namespace

void refuse_any(const JsonCursor& object, std::initializer_list<Unsupported> fields) {
  if (!object) return;
  for (const auto& [key, harmless, advice] : fields) {
    const JsonCursor field = object[key];
    if (!field) continue;
    std::string given = field.value().dump();
    if (given.ends_with(".0")) given.resize(given.size() - 2);
    if (fmt::format("|{}|", harmless).find(fmt::format("|{}|", given)) == std::string::npos)
      field.refuse(advice);
  }
}

JsonCursor first_of(const JsonCursor& object, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (object[key]) return object[key];
  }
  return object[*std::rbegin(keys)];
}

GenerationRequest read_generation(const JsonCursor& body, int64_t max_tokens) {
  refuse_extensions(body);
  GenerationRequest task;
  task.stream = body["stream"].flag_or(false);
  task.options.default_max_tokens = max_tokens;
  read_options(body, task.options);
  task.options.reuse_prefix = body["cache_prompt"].flag_or(true);
  task.cache_salt = body["cache_salt"].text_or("");
  return task;
}

std::optional<int64_t> read_limit(const JsonCursor& limit) {
  if (limit.is(Kind::kNumber) && limit.number(-1e308, 1e308) > INT32_MAX) return std::nullopt;
  const std::optional<int64_t> tokens = limit.integer(-2, INT32_MAX);
  return tokens >= 0 ? tokens : std::nullopt;
}

// `add_special` is llama.cpp's name, and `add_special_tokens` is vLLM's.
RawPromptOptions read_prompt_options(const JsonCursor& body) {
  const auto flag = [](const JsonCursor& field) {
    return field ? std::optional(field.flag_or(true)) : std::nullopt;
  };
  return {flag(first_of(body, {"add_special", "add_special_tokens"})), flag(body["parse_special"])};
}

std::vector<TokenId> read_ids(const JsonCursor& list) {
  if (!list) list.reject("is missing or null, but must be a list of token ids");
  std::vector<TokenId> ids;
  for (const JsonCursor& id : list.items()) {
    if (!id) id.reject("must be a token id");
    ids.push_back(static_cast<TokenId>(*id.integer(0, INT32_MAX)));
  }
  return ids;
}

std::string read_output_format(const JsonCursor& format, std::string_view schema_key) {
  const std::string type = format && !format.object().keys.empty() ? format["type"].text() : "text";
  if (type == "text") return "";
  if (type != "json_object" && type != "json_schema")
    format["type"].refuse("use text, json_object or json_schema");
  if (type == "json_object" && !format["schema"]) return R"({"type": "object"})";
  const bool is_nested = type == "json_schema" && !schema_key.empty();
  return (is_nested ? format[schema_key] : format)["schema"].object().dump();
}

ToolChoice read_tool_mode(const JsonCursor& mode) {
  const std::string name = mode.text_or("auto");
  if (name == "auto" || name.empty()) return ToolChoice::kAuto;
  if (name == "none") return ToolChoice::kNone;
  // "any" is Mistral's name for "required".
  if (name != "required" && name != "any") mode.refuse("use auto, none or required");
  return ToolChoice::kRequired;
}

std::string make_tool(std::string_view name, std::string_view description, const Json& parameters,
                      bool strict) {
  static const Json kNoParameters = Json::parse(R"({"type": "object", "properties": {}})", "");
  Json function = Json::object({{"name", name}, {"description", description}});
  function.set("parameters", parameters.is_null() ? kNoParameters : parameters);
  if (strict) function.set("strict", true);
  return Json::object({{"type", "function"}}).set("function", std::move(function)).dump();
}

std::string readable_json(Json value) {
  drop_encrypted(value);
  return value.dump();
}

std::string read_borrowed_fields(const JsonCursor& body) {
  constexpr std::string_view kAdvice = "it belongs to /v1/chat/completions";
  refuse_any(body, {{"enable_thinking", "", kAdvice},
                    {"logprobs", "false", kAdvice},
                    {"n", "1", kAdvice},
                    {"reasoning_effort", "", kAdvice},
                    {"response_format", "", kAdvice}});
  return body["chat_template_kwargs"] ? body["chat_template_kwargs"].object().dump() : "";
}

void default_variable(Conversation& conversation, std::string_view key, Json value) {
  if (variables_of(conversation)[key].is_null()) set_variable(conversation, key, std::move(value));
}

void set_thinking(Conversation& conversation, bool enabled) {
  default_variable(conversation, "enable_thinking", enabled);
}

void set_effort(Conversation& conversation, const JsonCursor& effort) {
  const std::string level = effort.text_or("");
  if (level.empty() || level == "default" || level == "auto") return;
  if (level == "off") return set_level(conversation, "none");
  if (level != "none" && std::ranges::count(kEfforts, level) == 0)
    effort.refuse("use none, minimal, low, medium, high, xhigh or max");
  set_level(conversation, level);
}

// Some chat formats read only `enable_thinking`, and some only `reasoning_effort`, so both are set.
void read_thinking(const JsonCursor& thinking, GenerationRequest& task) {
  if (!thinking) return;
  if (thinking.is(Kind::kBoolean)) return set_thinking(*task.conversation, thinking.flag_or(true));
  const std::string type = thinking["type"].text();
  if (type != "enabled" && type != "adaptive" && type != "disabled")
    thinking["type"].refuse("use enabled, adaptive or disabled");
  set_thinking(*task.conversation, type != "disabled");
  set_level(*task.conversation, type != "disabled" ? "high" : "none");
  if (thinking["budget_tokens"]) task.options.reasoning_budget = read_limit(thinking["budget_tokens"]);
}

// Open models have no verbosity setting, so it becomes a sentence in the system prompt.
void read_verbosity(const JsonCursor& verbosity, Conversation& conversation) {
  const std::string level = verbosity.text_or("medium");
  if (level == "medium") return;
  if (level != "low" && level != "high") verbosity.refuse("use low, medium or high");
  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || (messages[0].role != Role::kSystem && messages[0].role != Role::kDeveloper))
    messages.insert(messages.begin(), Message{.role = Role::kSystem});
  append_paragraph(messages[0].content, level == "low" ? "Keep your answers brief." : "Answer in detail.");
}

}  // namespace telquel::server
