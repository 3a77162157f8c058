#pragma once

#include "verify/audit.h"
#include "verify/comparison.h"
#include "verify/stepper.h"

// Each function here throws if there is nothing to compare, so that an empty comparison is never a match.

namespace telquel::verify {

struct VerifyOptions {
  bool isolate = false;  // each op reads the reference's inputs, wherever it has them
  Progress progress;
};

// Runs the model on the reference's tokens, forcing the reference's picks, and compares the two.
Comparison verify_against(std::string_view model, const ModelOptions& options, const Trace& reference,
                          const VerifyOptions& how);

// The same, adding to an Audit that has already opened the model.
Comparison verify_against(std::string_view model, Audit& audit, const Trace& reference,
                          const VerifyOptions& how);

// Compares the back end that `given` chooses with the reference back end. It runs `ids`, or else `text`, or
// else a built-in sample.
Comparison verify_back_end(std::string_view model, const ModelOptions& given, std::vector<TokenId> ids,
                           const std::optional<std::string>& text, const VerifyOptions& how);

// Compares two traces. There is no model to measure drift on, so the tolerances come from the two files'
// precisions, unless one is given.
Comparison diff_traces(const Trace& checked, const Trace& reference, std::optional<double> tolerance);

}  // namespace telquel::verify
