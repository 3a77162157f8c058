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

// A request field that would change the result but is not implemented. refuse_any() rejects it.
struct Unsupported {
  std::string_view key;
  // The values that are accepted besides null, as Json::dump() spells them, separated by "|".
  std::string_view harmless;
  std::string_view advice = "leave it out";
};

void refuse_any(const JsonCursor& object, std::initializer_list<Unsupported> fields);

// Returns the first of `keys` that `object` has. If it has none, returns the empty cursor for the last key.
JsonCursor first_of(const JsonCursor& object, std::initializer_list<std::string_view> keys);

// Reads `stream`, `cache_prompt`, `cache_salt`, and the generation options of api/option_table.h.
// `max_tokens` limits the reply if neither the request nor the model's generation_config.json does.
GenerationRequest read_generation(const JsonCursor& body, int64_t max_tokens = INT32_MAX);

// Reads a token limit. A negative value means no limit (nullopt), as in llama.cpp, Ollama and LM Studio.
std::optional<int64_t> read_limit(const JsonCursor& limit);

RawPromptOptions read_prompt_options(const JsonCursor& body);

std::vector<TokenId> read_ids(const JsonCursor& list);

// Returns the JSON schema for a response format of the type "json_object" or "json_schema", or an empty
// string for "text". The schema is at format[schema_key]["schema"], or at format["schema"] if `schema_key` is
// empty.
std::string read_output_format(const JsonCursor& format, std::string_view schema_key = "");

// Reads a tool_choice string: OpenAI's "auto", "none" or "required".
ToolChoice read_tool_mode(const JsonCursor& mode);

// Returns the JSON of a function tool in OpenAI's form, for Conversation::tools. `parameters` may be null.
std::string make_tool(std::string_view name, std::string_view description, const Json& parameters,
                      bool strict);

// Returns JSON text to show the model for a history item that another server produced. Members named
// encrypted_* become null, since only that server can read them.
std::string readable_json(Json value);

// Some clients send fields of /v1/chat/completions to the other routes. Returns `chat_template_kwargs` as
// JSON, or an empty string if it is absent, and rejects other such fields, such as `response_format`.
std::string read_borrowed_fields(const JsonCursor& body);

// These three set a variable of the chat template, unless the conversation already has a value for it.
void default_variable(Conversation& conversation, std::string_view key, Json value);
void set_thinking(Conversation& conversation, bool enabled);
void set_effort(Conversation& conversation, const JsonCursor& effort);
// Reads a request's `thinking` field, {"type": "enabled" | "disabled" | ...}, as Anthropic and DeepSeek
// define it.
void read_thinking(const JsonCursor& thinking, GenerationRequest& task);

void read_verbosity(const JsonCursor& verbosity, Conversation& conversation);

}  // namespace telquel::server
