#pragma once

#include "base/os/file.h"

// Keeps a command from overwriting its own inputs or a model's files. The functions that read files report
// each one to a ledger, and a command declares only its outputs. Each input is checked against each output,
// whichever of them comes first.

namespace telquel::cli {

// Starts recording the files that are read. Call it before any file is read.
void start_ledger();

// Call for each output, before the work begins. This call or a later read throws if the output is an input, a
// file of a model that is read, a file of the hub cache, weights, or another output.
void claim_output(const Path& path);

// Makes the same checks as claim_output(), but does not reserve the path, so a later call may name it again.
// It is for a file that is written right away, as by the chat's /save command.
void check_output(const Path& path);

// Makes it an error to read a file that has changed since this process last read it. Call it in a command
// that opens its model more than once.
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
