/* The C interface, for C99 and for other languages' bindings. See docs/guides/library.md.
 *
 * A function that can fail returns a status, and on failure leaves its outputs null or zero. Text is UTF-8.
 * The library keeps no pointer that it is given, except a callback and its `user`. Options are set by name,
 * and the library allocates every struct, so a later version can add options and fields without breaking a
 * compiled caller. */
#ifndef TELQUEL_C_API_H
#define TELQUEL_C_API_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming) */
#include <stddef.h>
#include <stdint.h>

#include "telquel/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum telquel_status {
  TELQUEL_OK = 0,
  TELQUEL_INVALID_ARGUMENT = 1, /* an option or a request that cannot be honoured, or a null pointer */
  TELQUEL_NOT_FOUND = 2,
  TELQUEL_BAD_FILE = 3,
  TELQUEL_UNSUPPORTED = 4,
  TELQUEL_CONTEXT_OVERFLOW = 5,
  TELQUEL_OUT_OF_MEMORY = 6,
  TELQUEL_IO = 7,
  TELQUEL_NETWORK = 8,
  TELQUEL_CANCELLED = 9,
  TELQUEL_INTERNAL = 10
} telquel_status;

/* A one-line message for this thread's last failure. It is valid until the thread's next failure. */
TELQUEL_API const char* telquel_last_error(void);

/* The version of the loaded library, as "MAJOR.MINOR.PATCH". */
TELQUEL_API const char* telquel_version(void);

/* Frees an array or a string that a function here allocated for the caller. Every free function accepts
 * null. */
TELQUEL_API void telquel_free(void* memory);

/* Options for a model or a generation. The call that uses them checks their names and values, and copies
 * them. A null pointer means the defaults. */
typedef struct telquel_options telquel_options;

TELQUEL_API telquel_status telquel_options_create(telquel_options** options);
TELQUEL_API void telquel_options_free(telquel_options* options);
TELQUEL_API telquel_status telquel_options_set_bool(telquel_options* options, const char* name, int value);
TELQUEL_API telquel_status telquel_options_set_int(telquel_options* options, const char* name, int64_t value);
TELQUEL_API telquel_status telquel_options_set_double(telquel_options* options, const char* name,
                                                      double value);
TELQUEL_API telquel_status telquel_options_set_string(telquel_options* options, const char* name,
                                                      const char* value);
/* Sets an option whose value is a list or a map. "null" restores the default. */
TELQUEL_API telquel_status telquel_options_set_json(telquel_options* options, const char* name,
                                                    const char* json);

/* Receives a model's log messages for as long as the model lives. It must not call into the model. */
typedef void (*telquel_log_callback)(void* user, int is_warning, const char* message);
TELQUEL_API telquel_status telquel_options_set_log(telquel_options* options, telquel_log_callback log,
                                                   void* user);
/* Reports the progress of a model's download, in bytes. Return non-zero to cancel the download. */
typedef int (*telquel_progress_callback)(void* user, const char* file, int64_t done, int64_t total);
TELQUEL_API telquel_status telquel_options_set_progress(telquel_options* options,
                                                        telquel_progress_callback progress, void* user);

/* A loaded checkpoint. Any number of threads may use one at once. */
typedef struct telquel_model telquel_model;

/* `name` is a folder, a weights file, or a hub name such as "openai-community/gpt2". */
TELQUEL_API telquel_status telquel_model_open(const char* name, const telquel_options* options,
                                              telquel_model** model);
/* Generations that were started from the model stay usable after this. */
TELQUEL_API void telquel_model_free(telquel_model* model);
TELQUEL_API int64_t telquel_model_context(const telquel_model* model);
TELQUEL_API int64_t telquel_model_vocabulary(const telquel_model* model);

/* `add_special` adds the tokens that the model expects around a text, such as BOS. Free `*ids` with
 * telquel_free. */
TELQUEL_API telquel_status telquel_encode(const telquel_model* model, const char* text, size_t size,
                                          int add_special, int32_t** ids, size_t* count);
/* Control tokens are left out, and invalid bytes become U+FFFD. `*text` ends with a zero byte that `*size`
 * does not count. Free it with telquel_free. */
TELQUEL_API telquel_status telquel_decode(const telquel_model* model, const int32_t* ids, size_t count,
                                          char** text, size_t* size);
/* One token's raw bytes, which may be only part of a character. Free `*bytes` with telquel_free. */
TELQUEL_API telquel_status telquel_token_bytes(const telquel_model* model, int32_t id, char** bytes,
                                               size_t* size);

/* Fills `logits`, [count][vocabulary], with the scores of the token after each of `ids`. */
TELQUEL_API telquel_status telquel_logits(const telquel_model* model, const int32_t* ids, size_t count,
                                          float* logits);
/* Fills `logprobs`, [count - 1], with the natural log-probability of each of `ids` but the first. */
TELQUEL_API telquel_status telquel_score(const telquel_model* model, const int32_t* ids, size_t count,
                                         float* logprobs);

/* One reply in progress, for one thread at a time. A model's generations are computed in one batch. */
typedef struct telquel_generation telquel_generation;

typedef struct telquel_token {
  int32_t id;
  /* `text` and `reasoning` are zero-terminated and hold whole characters. A character that spans several
   * tokens comes with the last of them. */
  const char* text;
  size_t text_size;
  const char* reasoning; /* empty unless the generation is from telquel_chat */
  size_t reasoning_size;
  /* With the option "logprobs": this token's log-probability, and the likeliest tokens, best first. */
  float logprob;
  size_t top_count;
  const int32_t* top_ids;
  const float* top_logprobs;
} telquel_token;

typedef enum telquel_finish_reason {
  TELQUEL_FINISH_NOT_YET = 0,
  TELQUEL_FINISH_END_OF_TEXT = 1,
  TELQUEL_FINISH_STOP_STRING = 2,
  TELQUEL_FINISH_MAX_TOKENS = 3,
  TELQUEL_FINISH_CONTEXT_FULL = 4,
  TELQUEL_FINISH_CANCELLED = 5
} telquel_finish_reason;

TELQUEL_API telquel_status telquel_generate(const telquel_model* model, const int32_t* prompt, size_t count,
                                            const telquel_options* options, telquel_generation** generation);
/* `conversation` is JSON in OpenAI's style: a list of messages, or an object with "messages", "tools" and
 * "tool_choice". */
TELQUEL_API telquel_status telquel_chat(const telquel_model* model, const char* conversation,
                                        const telquel_options* options, telquel_generation** generation);
/* Cancels the reply, if it has not ended. */
TELQUEL_API void telquel_generation_free(telquel_generation* generation);

/* Computes the next token, which is valid until the next call. `*token` is null when the reply has ended. */
TELQUEL_API telquel_status telquel_generation_next(telquel_generation* generation,
                                                   const telquel_token** token);
/* Ends the reply after the step in progress. Any thread may call it, and so may a signal handler. */
TELQUEL_API void telquel_generation_cancel(telquel_generation* generation);
/* Known once telquel_generation_next has given null. */
TELQUEL_API telquel_finish_reason telquel_generation_finish_reason(const telquel_generation* generation);
/* The reply of telquel_chat so far, with its tool calls, as JSON to append to the messages. Free `*json` with
 * telquel_free. */
TELQUEL_API telquel_status telquel_generation_message(const telquel_generation* generation, char** json);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif
