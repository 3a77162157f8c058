#pragma once

#include "base/os/file.h"

// The files that the command reads and writes. Every read is entered by the functions that do the reading,
// and is held against every output, whichever of the two comes first. So no command lists its inputs.

namespace telquel::cli {

// Call before anything is read.
void start_ledger();

// Call for each output, before the work begins. This call or a later read throws if the output is an input, a
// file of a model that is read, a file of the hub cache, weights, or another output.
void claim_output(const Path& path);

// The same checks, for an output that is written at once, and may be written again.
void check_output(const Path& path);

// For a command that opens its model more than once. From now on, reading a file that has changed since this
// process last read it is an error.
void require_stable_inputs();

// While one exists, what this thread reads is no input: a saved chat, which /save is meant to replace.
class NotAnInput {
 public:
  NotAnInput();
  ~NotAnInput();
  NotAnInput(const NotAnInput&) = delete;
  NotAnInput& operator=(const NotAnInput&) = delete;

 private:
  bool was_paused_;
};

}  // namespace telquel::cli
