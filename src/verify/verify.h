#pragma once

#include "verify/audit.h"
#include "verify/comparison.h"
#include "verify/stepper.h"

// Each function here throws if there is nothing to compare, so that an empty comparison is never a match.

namespace telquel::verify {

struct VerifyOptions {
  bool isolate = false;  // feed each op the reference's recorded inputs, so errors do not accumulate
  Progress progress;
  bool same_weights = false;  // the reference ran a GGUF file's own weights, so quantisation excuses nothing
};

// Runs the model on the reference trace's tokens, and compares the two. The model is made to use the experts
// and keys that the reference selected, so that a near tie cannot cause a mismatch. A GGUF file's
// tolerances allow for its quantisation, unless the reference turns out to have the same weights.
Comparison verify_against(std::string_view model, const ModelOptions& options, const Trace& reference,
                          const VerifyOptions& how);

// Like the overload above, but reuses an Audit with which the model has already been opened.
Comparison verify_against(std::string_view model, Audit& audit, const Trace& reference,
                          const VerifyOptions& how);

// Compares the back end that the options in `given` select with the scalar reference back end. The input is
// `ids`, or else `text`, or else a built-in sample.
Comparison verify_back_end(std::string_view model, const ModelOptions& given, std::vector<TokenId> ids,
                           const std::optional<std::string>& text, const VerifyOptions& how);

// Compares two traces. No model is run, so the tolerances cannot be measured. They are derived from the two
// files' precisions, unless `tolerance` is given.
Comparison diff_traces(const Trace& checked, const Trace& reference, std::optional<double> tolerance);

}  // namespace telquel::verify
