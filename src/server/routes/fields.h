#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "chat/place.h"
#include "server/task.h"

// Readers for the request fields that several protocols share. Each throws kInvalidArgument or kUnsupported,
// naming the field.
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

// Reads `stream`, the prefix cache's fields, and the generation options of api/option_table.h. `max_tokens`
// limits the reply if neither the request nor the model's generation_config.json does.
GenerationRequest read_generation(const Place& body, int64_t max_tokens = INT32_MAX);

// A number of tokens, where a negative one means no limit, as it does to llama.cpp, Ollama and LM Studio.
std::optional<int64_t> read_limit(const Place& limit);

RawPromptOptions read_prompt_options(const Place& body);

std::vector<TokenId> read_ids(const Place& list);

// The JSON schema that a format of the type "json_object" or "json_schema" asks for; empty for "text". The
// schema is at format[schema_key]["schema"], or at format["schema"] if `schema_key` is empty.
std::string read_output_format(const Place& format, std::string_view schema_key = "");

// OpenAI's "auto", "none" or "required".
ToolChoice read_tool_mode(const Place& mode);

// A function tool in OpenAI's form, as Conversation::tools holds it. `parameters` may be null.
std::string make_tool(std::string_view name, std::string_view description, const JsonValue& parameters,
                      bool strict);

// The text to show the model for a history item that another server wrote. Members named encrypted_* become
// null, since only that server can read them.
std::string readable_json(JsonValue value);

// Some clients send fields of /v1/chat/completions to the other routes. Returns `chat_template_kwargs` as
// JSON, or nothing, and refuses the rest of those fields.
std::string read_borrowed_fields(const Place& body);

// These set a variable of the chat template, unless the conversation already has a value for it.
void default_variable(Conversation& conversation, std::string_view key, JsonValue value);
void set_thinking(Conversation& conversation, bool enabled);
void set_effort(Conversation& conversation, const Place& effort);
// Reads {"type": "enabled" | "disabled" | ...}, as Anthropic and DeepSeek spell it.
void read_thinking(const Place& thinking, GenerationRequest& task);

void read_verbosity(const Place& verbosity, Conversation& conversation);

}  // namespace telquel::server
