#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "chat/place.h"
#include "server/task.h"

// What the protocols' requests have in common. All throw kInvalidArgument or kUnsupported, naming the field.
namespace telquel::server {

inline constexpr int kMostAlternatives = 20;
inline constexpr int64_t kMostChoices = 128;

inline constexpr std::string_view kNothingKept =
    "the server keeps nothing, so send the whole history as input";

// A field that would change the result and is not implemented.
struct Unsupported {
  std::string_view key;
  // The values that are accepted besides null, as JsonValue::dump() spells them, separated by bars.
  std::string_view harmless;
  std::string_view advice = "leave it out";
};

void refuse_any(const Place& object, std::initializer_list<Unsupported> fields);

// The first of `keys` that is given, or else the last.
Place first_of(const Place& object, std::initializer_list<std::string_view> keys);

// A task with `stream`, sampling, stop strings and the length, which is `max_tokens` unless the request or
// the model gives one.
GenerationRequest read_generation(const Place& body, int64_t max_tokens = INT32_MAX);

// A number of tokens, where a negative one means no limit, as it does to llama.cpp, Ollama and LM Studio.
std::optional<int64_t> read_limit(const Place& limit);

RawPromptOptions read_prompt_options(const Place& body);

std::vector<TokenId> read_ids(const Place& list);

// The schema of {"type": "text" | "json_object" | "json_schema"}, or nothing for text. `schema_key` names the
// object that holds "schema", unless the format itself does.
std::string read_output_format(const Place& format, std::string_view schema_key = "");

// OpenAI's "auto", "none" or "required".
ToolChoice read_tool_mode(const Place& mode);

// As Conversation::tools spells it. `parameters` may be null.
std::string make_tool(std::string_view name, std::string_view description, const JsonValue& parameters,
                      bool strict);

// For showing a record of another server to the model: what only that server can decrypt becomes null.
std::string readable_json(JsonValue value);

// For a protocol that is not chat completions, but gets its fields: the variables, with the others refused.
std::string read_borrowed_fields(const Place& body);

// These yield to what the conversation's variables say already.
void default_variable(Conversation& conversation, std::string_view key, JsonValue value);
void set_thinking(Conversation& conversation, bool enabled);
void set_effort(Conversation& conversation, const Place& effort);
// Of {"type": "enabled" | "disabled" | ...}, as Anthropic and DeepSeek spell it.
void read_thinking(const Place& thinking, GenerationRequest& task);

void read_verbosity(const Place& verbosity, Conversation& conversation);

}  // namespace telquel::server
