// usage: generate MODEL PROMPT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <telquel/c_api.h>

static void check(telquel_status status) {
  if (status == TELQUEL_OK) return;
  fprintf(stderr, "error: %s\n", telquel_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fputs("usage: generate MODEL PROMPT\n", stderr);
    return 2;
  }
  telquel_model* model;
  check(telquel_model_open(argv[1], NULL, &model));

  int32_t* prompt;
  size_t count;
  check(telquel_encode(model, argv[2], strlen(argv[2]), 1, &prompt, &count));

  telquel_options* options;
  check(telquel_options_create(&options));
  check(telquel_options_set_int(options, "max_tokens", 10));
  check(telquel_options_set_double(options, "temperature", 0));

  telquel_generation* reply;
  check(telquel_generate(model, prompt, count, options, &reply));
  for (;;) {
    const telquel_token* token;
    check(telquel_generation_next(reply, &token));
    if (token == NULL) break;
    fwrite(token->text, 1, token->text_size, stdout);
    fflush(stdout);
  }
  putchar('\n');

  telquel_generation_free(reply);
  telquel_options_free(options);
  telquel_free(prompt);
  telquel_model_free(model);
  return 0;
}
