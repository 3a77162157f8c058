#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace telquel {

bool is_terminal(std::FILE* stream);

// For a command-line program, whatever its parent left it: a closed pipe ends it quietly, and a file that
// outgrows `ulimit -f` is an error, not a core dump.
void prepare_output();

// For a command-line program, which may hold a descriptor for each shard or connection: as many as the system
// allows.
void raise_open_file_limit();

// For a command-line program that starts many threads. glibc sets 64 MB of address space aside for each one's
// heap, which soon uses up a `ulimit -v`.
void share_heap_if_address_space_is_limited();

// Adds to the calling thread's niceness. If the system refuses, the thread keeps its priority.
void lower_thread_priority(int niceness);

// The path of a new file in memory, which lasts as long as the process.
std::string copy_to_memory(std::string_view bytes);

// For a command-line program: Ctrl-C exits with 130, and a bus error that MappedFile does not mend gives
// a message and `failure`. Call it before any file is mapped.
void install_exit_handlers(int failure = 1);

// What Ctrl-C then prints, instead of a line break. It must be a literal.
void set_interrupt_message(const char* message);

// Unless it is cleared in time, prints `message` (a literal) and exits with 1, even from a hang.
void set_deadline(double seconds, const char* message);
void clear_deadline();

}  // namespace telquel
