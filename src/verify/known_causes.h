#pragma once

#include <string>

#include "program/program.h"
#include "tokenizer/tokenizer.h"
#include "verify/trace.h"

// These functions recognise mismatches that are caused by known faults in the reference engine. Each returns
// a sentence or two that name the cause and the fix, or an empty string.

namespace telquel::verify {

// Explains why the reference has other token ids than `tokenizer` gave with `options`. A cause is named only
// if reproducing it here gives exactly the reference's ids.
std::string explain_tokenization(const Tokenizer& tokenizer, const EncodeOptions& options,
                                 const Trace& reference);

// Explains a numerical mismatch. `node` is the op that computes the first activation that diverges.
std::string explain_divergence(const Node& node, const Trace& reference);

}  // namespace telquel::verify
