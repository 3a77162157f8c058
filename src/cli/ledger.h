#pragma once

#include "base/os/file.h"

// Keeps a command from overwriting its own inputs or a model's files. The functions that read files report
// each one to a ledger, and a command declares only its outputs. Each input is checked against each output,
// whichever of them comes first.

namespace telquel::cli {

// Call before anything is read.
void start_ledger();

// Call for each output, before the work begins. This call or a later read throws if the output is an input, a
// file of a model that is read, a file of the hub cache, weights, or another output.
void claim_output(const Path& path);

// The same checks, for an output that is written right away and is not reserved, so that a later call may
// name it again. The chat's /save uses this.
void check_output(const Path& path);

// For a command that opens its model more than once. From now on, reading a file that has changed since this
// process last read it is an error.
void require_stable_inputs();

// While one of these exists, the files that this thread reads are not recorded as inputs. That lets /save
// replace the file that /load read.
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
