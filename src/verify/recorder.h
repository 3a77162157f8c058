#pragma once

#include "verify/stepper.h"
#include "verify/trace.h"

namespace telquel::verify {

// Runs the sequence through the model, and writes a trace file with its logits, its selected experts and
// keys, and the activations that options.taps names.

void write_trace(std::string_view model, const ModelOptions& options, const Sequence& sequence,
                 const Path& path);

// Like write_trace(), but returns the trace in memory.
Trace record_trace(std::string_view model, const ModelOptions& options, const Sequence& sequence,
                   const Progress& progress);

}  // namespace telquel::verify
