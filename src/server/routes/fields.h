#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "base/json/cursor.h"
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
  // The values that are accepted besides null, as Json::dump() spells them, separated by bars.
  std::string_view harmless;
  std::string_view advice = "leave it out";
};

void refuse_any(const JsonCursor& object, std::initializer_list<Unsupported> fields);

// The first of `keys` that is given, or else the last.
JsonCursor first_of(const JsonCursor& object, std::initializer_list<std::string_view> keys);

// Reads `stream`, the prefix cache's fields, and the generation options of api/option_table.h. `max_tokens`
// limits the reply if neither the request nor the model's generation_config.json does.
GenerationRequest read_generation(const JsonCursor& body, int64_t max_tokens = INT32_MAX);

// A number of tokens, where a negative one means no limit, as it does to llama.cpp, Ollama and LM Studio.
std::optional<int64_t> read_limit(const JsonCursor& limit);

RawPromptOptions read_prompt_options(const JsonCursor& body);

std::vector<TokenId> read_ids(const JsonCursor& list);

// The JSON schema that a format of the type "json_object" or "json_schema" asks for; empty for "text". The
// schema is at format[schema_key]["schema"], or at format["schema"] if `schema_key` is empty.
std::string read_output_format(const JsonCursor& format, std::string_view schema_key = "");

// OpenAI's "auto", "none" or "required".
ToolChoice read_tool_mode(const JsonCursor& mode);

// A function tool in OpenAI's form, as Conversation::tools holds it. `parameters` may be null.
std::string make_tool(std::string_view name, std::string_view description, const Json& parameters,
                      bool strict);

// The text to show the model for a history item that another server wrote. Members named encrypted_* become
// null, since only that server can read them.
std::string readable_json(Json value);

// Some clients send fields of /v1/chat/completions to the other routes. Returns `chat_template_kwargs` as
// JSON, or nothing, and refuses the rest of those fields.
std::string read_borrowed_fields(const JsonCursor& body);

// These set a variable of the chat template, unless the conversation already has a value for it.
void default_variable(Conversation& conversation, std::string_view key, Json value);
void set_thinking(Conversation& conversation, bool enabled);
void set_effort(Conversation& conversation, const JsonCursor& effort);
// Reads {"type": "enabled" | "disabled" | ...}, as Anthropic and DeepSeek spell it.
void read_thinking(const JsonCursor& thinking, GenerationRequest& task);

void read_verbosity(const JsonCursor& verbosity, Conversation& conversation);

}  // namespace telquel::server
