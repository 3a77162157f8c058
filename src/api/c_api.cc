#include "telquel/c_api.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <new>

#include "api/chat_json.h"
#include "api/named_options.h"
#include "base/error.h"
#include "telquel/model.h"

// NOLINTBEGIN(readability-identifier-naming)
struct telquel_options {
  telquel::NamedOptions named;
  telquel::Reporter reporter;
};

struct telquel_model {
  telquel::Model model;
};

struct telquel_generation {
  std::atomic<bool> cancelled = false;  // must outlive `generation`, whose callback reads it
  std::optional<telquel::Generation> generation;
  telquel_finish_reason finish_reason = TELQUEL_FINISH_NOT_YET;

  // What the caller sees of the latest token. It points into the three members below.
  telquel_token view{};
  telquel::Token token{};
  std::vector<int32_t> top_ids;
  std::vector<float> top_logprobs;
};
// NOLINTEND(readability-identifier-naming)

namespace telquel {
namespace {

// A fixed buffer, so that reporting an allocation failure does not itself allocate.
thread_local std::array<char, 2048> last_error{};

telquel_status report(telquel_status status, std::string_view message) {
  size_t size = std::min(message.size(), last_error.size() - 1);
  // A message that is too long is cut between UTF-8 characters.
  while (size > 0 && size < message.size() && (message[size] & 0xC0) == 0x80) --size;
  last_error[message.copy(last_error.data(), size)] = '\0';
  return status;
}

telquel_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return TELQUEL_INVALID_ARGUMENT;
    case ErrorCode::kNotFound:
      return TELQUEL_NOT_FOUND;
    case ErrorCode::kBadFile:
      return TELQUEL_BAD_FILE;
    case ErrorCode::kUnsupported:
      return TELQUEL_UNSUPPORTED;
    case ErrorCode::kContextOverflow:
      return TELQUEL_CONTEXT_OVERFLOW;
    case ErrorCode::kOutOfMemory:
      return TELQUEL_OUT_OF_MEMORY;
    case ErrorCode::kIo:
      return TELQUEL_IO;
    case ErrorCode::kNetwork:
      return TELQUEL_NETWORK;
    case ErrorCode::kCancelled:
      return TELQUEL_CANCELLED;
  }
  return TELQUEL_INTERNAL;
}

telquel_finish_reason reason_of(FinishReason reason) {
  switch (reason) {
    case FinishReason::kNotFinished:
      break;
    case FinishReason::kEndOfText:
      return TELQUEL_FINISH_END_OF_TEXT;
    case FinishReason::kStopString:
      return TELQUEL_FINISH_STOP_STRING;
    case FinishReason::kMaxTokens:
      return TELQUEL_FINISH_MAX_TOKENS;
    case FinishReason::kContextFull:
      return TELQUEL_FINISH_CONTEXT_FULL;
    case FinishReason::kCancelled:
      return TELQUEL_FINISH_CANCELLED;
  }
  return TELQUEL_FINISH_NOT_YET;
}

// Clears the outputs, none of which may be null, and runs `action`. An exception is turned into a status
// code, because it must not propagate into C.
template <class Action, class... Outputs>
telquel_status attempt(const Action& action, Outputs*... outputs) {
  ((outputs != nullptr ? void(*outputs = {}) : void()), ...);
  if (((outputs == nullptr) || ...))
    return report(TELQUEL_INVALID_ARGUMENT, "a pointer to an output is null");
  try {
    action();
    return TELQUEL_OK;
  } catch (const Error& error) {
    return report(status_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return report(TELQUEL_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return report(TELQUEL_INTERNAL, error.what());
  }
}

template <class T>
T* require(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorCode::kInvalidArgument, "{} is null", name);
  return pointer;
}

template <class T>
std::span<T> span_of(T* data, size_t size, std::string_view name) {
  return {size > 0 ? require(data, name) : data, size};
}

const Model& model_of(const telquel_model* model) { return require(model, "the model")->model; }

NamedOptions& named(telquel_options* options) { return require(options, "the set of options")->named; }

// Copies the items into memory that the caller frees with telquel_free, and appends a zero.
template <class Items>
auto* hand_over(const Items& items, size_t* size = nullptr) {
  using Item = typename Items::value_type;
  auto* copy = static_cast<Item*>(std::calloc(items.size() + 1, sizeof(Item)));
  if (copy == nullptr) throw std::bad_alloc();
  std::ranges::copy(items, copy);
  if (size != nullptr) *size = items.size();
  return copy;
}

template <class Start>
telquel_generation* start_generation(const telquel_options* options, const Start& start) {
  auto handle = std::make_unique<telquel_generation>();
  GenerateOptions chosen = options != nullptr ? options->named.for_generation() : GenerateOptions{};
  chosen.should_stop = [&cancelled = handle->cancelled] { return cancelled.load(); };
  handle->generation = start(std::move(chosen));
  return handle.release();
}

const telquel_token* show(telquel_generation& handle, Token token) {
  handle.token = std::move(token);
  const Logprobs logprobs = handle.token.logprobs.value_or(Logprobs{});
  handle.top_ids.clear();
  handle.top_logprobs.clear();
  for (const Logprobs::Alternative& alternative : logprobs.top) {
    handle.top_ids.push_back(alternative.id);
    handle.top_logprobs.push_back(alternative.logprob);
  }
  handle.view = {.id = handle.token.id,
                 .text = handle.token.text.c_str(),
                 .text_size = handle.token.text.size(),
                 .reasoning = handle.token.reasoning.c_str(),
                 .reasoning_size = handle.token.reasoning.size(),
                 .logprob = logprobs.logprob,
                 .top_count = logprobs.top.size(),
                 .top_ids = handle.top_ids.data(),
                 .top_logprobs = handle.top_logprobs.data()};
  return &handle.view;
}

}  // namespace
}  // namespace telquel

using namespace telquel;  // NOLINT(google-build-using-namespace): what follows must be global

const char* telquel_last_error() { return last_error.data(); }

const char* telquel_version() { return TELQUEL_VERSION; }

void telquel_free(void* memory) { std::free(memory); }

telquel_status telquel_options_create(telquel_options** options) {
  return attempt([&] { *options = new telquel_options; }, options);
}

void telquel_options_free(telquel_options* options) { delete options; }

telquel_status telquel_options_set_bool(telquel_options* options, const char* name, int value) {
  return attempt([&] { named(options).set_bool(require(name, "the name"), value != 0); });
}

telquel_status telquel_options_set_int(telquel_options* options, const char* name, int64_t value) {
  return attempt([&] { named(options).set_integer(require(name, "the name"), value); });
}

telquel_status telquel_options_set_double(telquel_options* options, const char* name, double value) {
  return attempt([&] { named(options).set_number(require(name, "the name"), value); });
}

telquel_status telquel_options_set_string(telquel_options* options, const char* name, const char* value) {
  return attempt([&] { named(options).set_string(require(name, "the name"), require(value, "the value")); });
}

telquel_status telquel_options_set_json(telquel_options* options, const char* name, const char* json) {
  return attempt([&] { named(options).set_json(require(name, "the name"), require(json, "the value")); });
}

telquel_status telquel_options_set_log(telquel_options* options, telquel_log_callback log, void* user) {
  return attempt([&] {
    require(options, "the set of options")->reporter.log = [=](LogLevel level, std::string_view message) {
      if (log != nullptr) log(user, level == LogLevel::kWarning ? 1 : 0, std::string(message).c_str());
    };
  });
}

telquel_status telquel_options_set_progress(telquel_options* options, telquel_progress_callback progress,
                                            void* user) {
  const auto tell = [=](std::string_view file, int64_t done, int64_t total) {
    if (progress != nullptr && progress(user, std::string(file).c_str(), done, total) != 0)
      fail(ErrorCode::kCancelled, "the download of {} was cancelled", quote(file));
  };
  return attempt([&] { require(options, "the set of options")->reporter.progress = tell; });
}

telquel_status telquel_model_open(const char* name, const telquel_options* options, telquel_model** model) {
  const auto open = [&] {
    ModelOptions chosen;
    if (options != nullptr) {
      chosen = options->named.for_model();
      chosen.reporter = options->reporter;
    }
    *model = new telquel_model{Model(require(name, "the name"), chosen)};
  };
  return attempt(open, model);
}

void telquel_model_free(telquel_model* model) { delete model; }

int64_t telquel_model_context(const telquel_model* model) {
  return model != nullptr ? model->model.context() : 0;
}

int64_t telquel_model_vocabulary(const telquel_model* model) {
  return model != nullptr ? model->model.vocabulary() : 0;
}

telquel_status telquel_encode(const telquel_model* model, const char* text, size_t size, int add_special,
                              int32_t** ids, size_t* count) {
  const auto encode = [&] {
    const std::string_view whole(span_of(text, size, "the text").data(), size);
    *ids = hand_over(model_of(model).encode(whole, add_special != 0), count);
  };
  return attempt(encode, ids, count);
}

telquel_status telquel_decode(const telquel_model* model, const int32_t* ids, size_t count, char** text,
                              size_t* size) {
  const auto decode = [&] {
    *text = hand_over(model_of(model).decode(span_of(ids, count, "the array of ids")), size);
  };
  return attempt(decode, text, size);
}

telquel_status telquel_token_bytes(const telquel_model* model, int32_t id, char** bytes, size_t* size) {
  return attempt([&] { *bytes = hand_over(model_of(model).token_bytes(id), size); }, bytes, size);
}

telquel_status telquel_logits(const telquel_model* model, const int32_t* ids, size_t count, float* logits) {
  return attempt([&] {
    float* rows = require(logits, "the array of logits");
    GenerateOptions options{.max_tokens = 0, .all_prompt_logits = true};
    options.on_logits = [rows](int64_t position, std::span<const float> row) {
      std::ranges::copy(row, rows + position * std::ssize(row));
    };
    model_of(model).generate(span_of(ids, count, "the array of ids"), std::move(options)).next();
  });
}

telquel_status telquel_score(const telquel_model* model, const int32_t* ids, size_t count, float* logprobs) {
  return attempt([&] {
    if (count > 1) require(logprobs, "the array of log-probabilities");
    Generation reading = model_of(model).generate(span_of(ids, count, "the array of ids"),
                                                  {.max_tokens = 0, .prompt_logprobs = true});
    reading.next();
    std::ranges::transform(reading.prompt_logprobs(), logprobs, &Logprobs::logprob);
  });
}

telquel_status telquel_generate(const telquel_model* model, const int32_t* prompt, size_t count,
                                const telquel_options* options, telquel_generation** generation) {
  const auto start = [&](GenerateOptions chosen) {
    return model_of(model).generate(span_of(prompt, count, "the prompt"), std::move(chosen));
  };
  return attempt([&] { *generation = start_generation(options, start); }, generation);
}

telquel_status telquel_chat(const telquel_model* model, const char* conversation,
                            const telquel_options* options, telquel_generation** generation) {
  const auto start = [&](GenerateOptions chosen) {
    const ChatRequest request = read_chat_request(require(conversation, "the conversation"));
    return model_of(model).chat(request.conversation, std::move(chosen), request.tools);
  };
  return attempt([&] { *generation = start_generation(options, start); }, generation);
}

void telquel_generation_free(telquel_generation* generation) { delete generation; }

telquel_status telquel_generation_next(telquel_generation* generation, const telquel_token** token) {
  const auto next = [&] {
    telquel_generation& handle = *require(generation, "the generation");
    if (std::optional<Token> found = handle.generation->next()) {
      *token = show(handle, std::move(*found));
    } else {
      handle.finish_reason = reason_of(handle.generation->finish_reason());
    }
  };
  return attempt(next, token);
}

void telquel_generation_cancel(telquel_generation* generation) {
  if (generation != nullptr) generation->cancelled = true;
}

telquel_finish_reason telquel_generation_finish_reason(const telquel_generation* generation) {
  return generation != nullptr ? generation->finish_reason : TELQUEL_FINISH_NOT_YET;
}

telquel_status telquel_generation_message(const telquel_generation* generation, char** json) {
  const auto write = [&] {
    *json = hand_over(message_to_json(require(generation, "the generation")->generation->message()));
  };
  return attempt(write, json);
}
