#pragma once

#include "runtime/runtime.h"
#include "tokenizer/tokenizer.h"

namespace telquel {

// Whether `unused` ids without text are few enough to be the padding of a vocabulary of this size.
bool is_padding(int64_t unused, int64_t vocabulary);

// Refuses a tokenizer whose size or ids show that it belongs to another model.
void check_tokenizer_fit(const Tokenizer& tokenizer, const Runtime& runtime, const ModelOptions& options);

}  // namespace telquel
