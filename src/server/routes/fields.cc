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

using Kind = JsonValue::Kind;

// Limits on a request's lists. The engine's one thread goes through them for every token, so a long list
// would slow the replies of all clients.
constexpr size_t kMostStops = 64;
constexpr size_t kLongestStop = 1024;
constexpr size_t kMostBiases = 1 << 16;
constexpr size_t kMostStopIds = 1024;

// Clients of llama.cpp ask for a random seed with -1, which some send as an unsigned 32-bit number.
constexpr auto kNoSeeds = std::to_array<int64_t>({-1, UINT32_MAX});

// Fields of vLLM, llama.cpp and other servers that telquel does not implement. Their clients expect them to
// change the reply, so each is refused unless its value has no effect.
void refuse_extensions(const Place& body) {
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

// The key under which the request gives an option of the table. Protocols have other names for a few options,
// and the first name that is present wins.
std::string_view key_of(const Place& body, std::string_view option) {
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

template <class Integer>
JsonValue json_integer(Integer number) {
  return {Kind::kNumber, std::to_string(number)};
}

// Empty strings are dropped, because a form sends one for a field that was left blank.
JsonValue standard_stops(const Place& given) {
  const std::vector<Place> places = given.is(Kind::kString) ? std::vector{given} : given.items();
  if (places.size() > kMostStops) given.reject(fmt::format("has more than {} strings", kMostStops));
  JsonValue stops = JsonValue::array();
  for (const Place& place : places) {
    const std::string stop = place.text_or("");
    if (stop.size() > kLongestStop) place.reject(fmt::format("has more than {} bytes", kLongestStop));
    if (!stop.empty()) stops.items.push_back(JsonValue::string(stop));
  }
  return stops;
}

// llama.cpp's list of [id, bias] pairs becomes OpenAI's object from ids to biases.
JsonValue standard_biases(const Place& given) {
  if (given.value().items.size() > kMostBiases)
    given.reject(fmt::format("has more than {} keys", kMostBiases));
  if (!given.is(Kind::kArray)) return given.value();
  JsonValue biases = JsonValue::object();
  for (const Place& entry : given.items()) {
    const std::vector<Place> pair = entry.items();
    if (pair.size() != 2 || !pair[0]) entry.reject("must be a token id and its bias");
    // JsonValue::set would search the keys each time, and would keep only one bias of a repeated id.
    biases.keys.push_back(std::to_string(*pair[0].integer(0, INT32_MAX)));
    biases.items.push_back(pair[1].value());
  }
  return biases;
}

// A negative seed stands for the unsigned number with the same bits.
JsonValue standard_seed(const Place& given) {
  const std::string& digits = given.value().text;
  if (given.is(Kind::kNumber) && parse_number<uint64_t>(digits) > uint64_t{INT64_MAX}) return given.value();
  const int64_t seed = *given.integer(INT64_MIN, INT64_MAX);
  return std::ranges::count(kNoSeeds, seed) > 0 ? JsonValue() : json_integer(static_cast<uint64_t>(seed));
}

// Turns a value that is not null into the form that the table of options takes, or into null for the default.
// This is where other servers' conventions and this server's limits on size apply.
JsonValue standard_value(std::string_view option, const Place& given) {
  if (option == "max_tokens") return json_integer(read_limit(given).value_or(INT32_MAX));
  if (option == "top_k" && given.integer(-1, INT32_MAX) == -1) return json_integer(0);  // vLLM's "off"
  if (option == "seed") return standard_seed(given);
  if (option == "stop") return standard_stops(given);
  if (option == "logit_bias") return standard_biases(given);
  if (option == "stop_token_ids" && given.value().items.size() > kMostStopIds)
    given.reject(fmt::format("has more than {} ids", kMostStopIds));
  return given.value();
}

void read_options(const Place& body, GenerateOptions& options) {
  for (const Option& option : option_table(options)) {
    const std::string_view key = key_of(body, option.name);
    if (option.scope != Option::Scope::kEverywhere || !body[key]) continue;
    const JsonValue value = standard_value(option.name, body[key]);
    if (!value.is_null()) option.set(Place(value, "", std::string(key)));
  }
}

void drop_encrypted(JsonValue& value) {
  for (size_t i = 0; i < value.items.size(); ++i) {
    if (value.kind == Kind::kObject && value.keys[i].starts_with("encrypted_")) value.items[i] = {};
    drop_encrypted(value.items[i]);
  }
}

void set_level(Conversation& conversation, std::string_view level) {
  default_variable(conversation, "reasoning_effort", JsonValue::string(level));
  if (level == "none") set_thinking(conversation, false);
}

}  // namespace

void refuse_any(const Place& object, std::initializer_list<Unsupported> fields) {
  if (!object) return;
  for (const auto& [key, harmless, advice] : fields) {
    const Place field = object[key];
    if (!field) continue;
    std::string given = field.value().dump();
    if (given.ends_with(".0")) given.resize(given.size() - 2);
    if (fmt::format("|{}|", harmless).find(fmt::format("|{}|", given)) == std::string::npos)
      field.refuse(advice);
  }
}

Place first_of(const Place& object, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) {
    if (object[key]) return object[key];
  }
  return object[*std::rbegin(keys)];
}

GenerationRequest read_generation(const Place& body, int64_t max_tokens) {
  refuse_extensions(body);
  GenerationRequest task;
  task.stream = body["stream"].flag_or(false);
  task.options.default_max_tokens = max_tokens;
  read_options(body, task.options);
  task.options.reuse_prefix = body["cache_prompt"].flag_or(true);
  task.cache_salt = body["cache_salt"].text_or("");
  return task;
}

std::optional<int64_t> read_limit(const Place& limit) {
  if (limit.is(Kind::kNumber) && limit.number(-1e308, 1e308) > INT32_MAX) return std::nullopt;
  const std::optional<int64_t> tokens = limit.integer(-2, INT32_MAX);
  return tokens >= 0 ? tokens : std::nullopt;
}

// `add_special` is llama.cpp's name, and `add_special_tokens` is vLLM's.
RawPromptOptions read_prompt_options(const Place& body) {
  const auto flag = [](const Place& field) {
    return field ? std::optional(field.flag_or(true)) : std::nullopt;
  };
  return {flag(first_of(body, {"add_special", "add_special_tokens"})), flag(body["parse_special"])};
}

std::vector<TokenId> read_ids(const Place& list) {
  if (!list) list.reject("is missing or null, but must be a list of token ids");
  std::vector<TokenId> ids;
  for (const Place& id : list.items()) {
    if (!id) id.reject("must be a token id");
    ids.push_back(static_cast<TokenId>(*id.integer(0, INT32_MAX)));
  }
  return ids;
}

std::string read_output_format(const Place& format, std::string_view schema_key) {
  const std::string type = format && !format.object().keys.empty() ? format["type"].text() : "text";
  if (type == "text") return "";
  if (type != "json_object" && type != "json_schema")
    format["type"].refuse("use text, json_object or json_schema");
  if (type == "json_object" && !format["schema"]) return R"({"type": "object"})";
  const bool is_nested = type == "json_schema" && !schema_key.empty();
  return (is_nested ? format[schema_key] : format)["schema"].object().dump();
}

ToolChoice read_tool_mode(const Place& mode) {
  const std::string name = mode.text_or("auto");
  if (name == "auto" || name.empty()) return ToolChoice::kAuto;
  if (name == "none") return ToolChoice::kNone;
  if (name != "required" && name != "any") mode.refuse("use auto, none or required");  // "any" is Mistral's
  return ToolChoice::kRequired;
}

std::string make_tool(std::string_view name, std::string_view description, const JsonValue& parameters,
                      bool strict) {
  static const JsonValue kNoParameters = JsonValue::parse(R"({"type": "object", "properties": {}})", "");
  JsonValue function = JsonValue::object();
  function.set("name", JsonValue::string(name));
  function.set("description", JsonValue::string(description));
  function.set("parameters", parameters.is_null() ? kNoParameters : parameters);
  if (strict) function.set("strict", {Kind::kBoolean, "true"});
  JsonValue tool = JsonValue::object();
  tool.set("type", JsonValue::string("function"));
  tool.set("function", std::move(function));
  return tool.dump();
}

std::string readable_json(JsonValue value) {
  drop_encrypted(value);
  return value.dump();
}

std::string read_borrowed_fields(const Place& body) {
  constexpr std::string_view kAdvice = "it belongs to /v1/chat/completions";
  refuse_any(body, {{"enable_thinking", "", kAdvice},
                    {"logprobs", "false", kAdvice},
                    {"n", "1", kAdvice},
                    {"reasoning_effort", "", kAdvice},
                    {"response_format", "", kAdvice}});
  return body["chat_template_kwargs"] ? body["chat_template_kwargs"].object().dump() : "";
}

void default_variable(Conversation& conversation, std::string_view key, JsonValue value) {
  if (variables_of(conversation)[key].is_null()) set_variable(conversation, key, std::move(value));
}

void set_thinking(Conversation& conversation, bool enabled) {
  default_variable(conversation, "enable_thinking", {Kind::kBoolean, enabled ? "true" : "false"});
}

void set_effort(Conversation& conversation, const Place& effort) {
  const std::string level = effort.text_or("");
  if (level.empty() || level == "default" || level == "auto") return;
  if (level == "off") return set_level(conversation, "none");
  if (level != "none" && std::ranges::count(kEfforts, level) == 0)
    effort.refuse("use none, minimal, low, medium, high, xhigh or max");
  set_level(conversation, level);
}

// Some chat formats read only `enable_thinking`, and some only `reasoning_effort`, so both are set.
void read_thinking(const Place& thinking, GenerationRequest& task) {
  if (!thinking) return;
  if (thinking.is(Kind::kBoolean)) return set_thinking(*task.conversation, thinking.flag_or(true));
  const std::string type = thinking["type"].text();
  if (type != "enabled" && type != "adaptive" && type != "disabled")
    thinking["type"].refuse("use enabled, adaptive or disabled");
  set_thinking(*task.conversation, type != "disabled");
  set_level(*task.conversation, type != "disabled" ? "high" : "none");
  if (thinking["budget_tokens"]) task.reasoning_budget = read_limit(thinking["budget_tokens"]);
}

// Open models have no verbosity setting, so it becomes a sentence in the system prompt.
void read_verbosity(const Place& verbosity, Conversation& conversation) {
  const std::string level = verbosity.text_or("medium");
  if (level == "medium") return;
  if (level != "low" && level != "high") verbosity.refuse("use low, medium or high");
  std::vector<Message>& messages = conversation.messages;
  if (messages.empty() || (messages[0].role != Role::kSystem && messages[0].role != Role::kDeveloper))
    messages.insert(messages.begin(), Message{.role = Role::kSystem});
  append_paragraph(messages[0].content, level == "low" ? "Keep your answers brief." : "Answer in detail.");
}

}  // namespace telquel::server
