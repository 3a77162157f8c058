#pragma once

#include <string>

#include "program/program.h"
#include "tokenizer/tokenizer.h"
#include "verify/trace.h"

// Mismatches in which the reference is known to depart from the model's files. Each function returns a
// sentence or two that name the cause and the way out, or an empty string.

namespace telquel::verify {

// A cause is named only if undoing it gives exactly the reference's ids. `options` are those that gave other
// ids.
std::string explain_tokenization(const Tokenizer& tokenizer, const EncodeOptions& options,
                                 const Trace& reference);

// `node` computes the first tap that diverges.
std::string explain_divergence(const Node& node, const Trace& reference);

}  // namespace telquel::verify
