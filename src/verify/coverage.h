#pragma once

#include "program/program.h"
#include "telquel/options.h"
#include "verify/comparison.h"

// What a comparison leaves unchecked, and so what a match does not prove. Each function adds to
// Comparison::not_checked, once the findings are in.

namespace telquel::verify {

// Lists the gaps for `telquel verify`, which compares a model with a reference trace.
void list_gaps(const Program& program, const ModelOptions& options, const Trace& reference,
               Comparison& comparison);

// Lists the gaps for `telquel diff`, which compares two trace files.
void list_gaps(const Trace& checked, const Trace& reference, Comparison& comparison);

// Throws if the sides match but the reference has more layers than the model. The shared layers may agree,
// and there may be no logits to show the difference.
void require_same_depth(const Program& program, const Trace& reference, const Comparison& comparison);

}  // namespace telquel::verify
