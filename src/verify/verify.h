#pragma once

#include "verify/audit.h"
#include "verify/comparison.h"
#include "verify/stepper.h"

// Each of these throws if there is nothing to compare, so that such a pair never passes for a match.

namespace telquel::verify {

struct VerifyOptions {
  bool isolate = false;  // each op reads the reference's inputs, wherever it has them
  Progress progress;
};

// Runs the model on the reference's tokens, with its picks.
Comparison verify_against(std::string_view model, const ModelOptions& options, const Trace& reference,
                          const VerifyOptions& how);

// The same, within a verification that has already opened the model.
Comparison verify_against(std::string_view model, Audit& audit, const Trace& reference,
                          const VerifyOptions& how);

// Holds the back end that `options` chooses to the reference back end. Without `ids` it runs `text`, and
// without that a text or ids of its own.
Comparison verify_back_end(std::string_view model, const ModelOptions& options, std::vector<TokenId> ids,
                           const std::optional<std::string>& text, const VerifyOptions& how);

// With no model to measure them on, tolerances are fixed by the two precisions, unless one is given.
Comparison diff_traces(const Trace& checked, const Trace& reference, std::optional<double> tolerance);

}  // namespace telquel::verify
