#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>

#include "telquel/error.h"

// A target gives an input to one parser, and then uses the result as the program would. It may throw an
// Error; anything else is a finding. corpus/NAME has examples of each target's inputs.
namespace telquel::fuzz {

void try_safetensors(std::string_view input);
void try_model(std::string_view input);
void try_nano(std::string_view input);
void try_torch(std::string_view input);
void try_gguf(std::string_view input);
void try_gguf_vocabulary(std::string_view input);
void try_tokenizer(std::string_view input);
void try_sentencepiece(std::string_view input);
void try_trace(std::string_view input);
void try_chat(std::string_view input);

void try_jinja(std::string_view input);
void try_schema(std::string_view input);
void try_reply(std::string_view input);
void try_gen(std::string_view input);
void try_request(std::string_view input);

void try_http(std::string_view input);
void try_hub(std::string_view input);

struct Target {
  std::string_view name;
  void (*run)(std::string_view input);
  std::string_view sources;  // how their paths under src/ start; their string literals are its dictionary
  bool is_binary = false;
};

inline constexpr auto kTargets = std::to_array<Target>({
    {"safetensors", try_safetensors, "formats/safetensors tensor/tensor checkpoint/checkpoint"},
    {"config", try_model, "checkpoint/quant checkpoint/schemes checkpoint/mistral checkpoint/bare models/"},
    {"nano", try_nano, "checkpoint/nano", true},
    {"torch", try_torch, "formats/torch formats/zip formats/pickle", true},
    {"gguf", try_gguf, "formats/gguf", true},
    {"gguf_vocabulary", try_gguf_vocabulary, "tokenizer/gguf chat/formats/deepseek_template", true},
    {"architecture", try_model, "models/described models/blocks"},
    {"tokenizer", try_tokenizer,
     "tokenizer/pipeline tokenizer/models/bpe tokenizer/models/char tokenizer/regex tokenizer/tokenizer"},
    {"tekken", try_tokenizer, "tokenizer/models/tekken tokenizer/regex chat/formats/mistral"},
    {"sentencepiece", try_sentencepiece, "tokenizer/models/sentencepiece", true},
    {"jinja", try_jinja, "jinja/"},
    {"schema", try_schema, "grammar/"},
    {"reply", try_reply, "chat/reply"},
    {"trace", try_trace, "verify/trace verify/oracle verify/arithmetic tensor/tensor"},
    {"chat", try_chat, "chat/chat_file chat/request_body chat/roles"},
    {"gen", try_gen, "cli/migrating/pipe/request_line"},
    {"request", try_request, "server/routes chat/request_body chat/roles chat/formats/deepseek_encoder"},
    {"http", try_http, "server/http server/access"},
    {"hub", try_hub, "hub/listing hub/names hub/selection hub/gguf_choice"},
});

// Why the target refuses the input, or nothing if it does not.
inline std::string refusal_of(const Target& target, std::string_view input) {
  try {
    target.run(input);
  } catch (const Error& error) {
    return std::string("refused: ") + error.what();
  }
  return "";
}

[[noreturn]] inline void refuse(const std::string& complaint) {
  throw Error(ErrorCode::kInvalidArgument, "the input " + complaint);
}

inline void require(bool condition, std::string_view promise) {
  if (!condition) throw std::logic_error("a promise is broken: " + std::string(promise));
}

}  // namespace telquel::fuzz
