#pragma once

#include <cstdio>
#include <string>
#include <string_view>

namespace telquel {

bool is_terminal(std::FILE* stream);

// Sets up a command-line program's output, whatever signal settings it inherited. Writing to a closed pipe
// ends the program quietly, and a file that outgrows `ulimit -f` gives an error instead of a core dump.
void prepare_output();

// Raises the limit on open files to the most that the system allows. A command-line program may need a
// descriptor for each connection.
void raise_open_file_limit();

// Under `ulimit -v`, makes all threads share one malloc arena. Otherwise glibc reserves 64 MB of address
// space for each thread's arena, which soon reaches the limit. Only a command-line program should call this.
void share_heap_if_address_space_is_limited();

// Adds to the calling thread's niceness. If the system refuses, the thread keeps its priority.
void lower_thread_priority(int niceness);

// Copies `bytes` to a new in-memory file, which lasts as long as the process, and returns its path.
std::string copy_to_memory(std::string_view bytes);

// Installs a command-line program's signal handlers. Ctrl-C exits with status 130. A SIGBUS that MappedFile
// does not handle prints a message and exits with status `failure`. These, and the other signals that ask a
// process to end, first remove unfinished OutputFiles. Call this before any file is mapped.
void install_exit_handlers(int failure = 1);

// Sets what the Ctrl-C handler prints, which is a line break by default. `message` must be a string literal.
void set_interrupt_message(const char* message);

// Starts a watchdog timer. Unless clear_deadline() is called within `seconds`, the process prints `message`
// (a string literal) and exits with status 1, even if it is hung.
void set_deadline(double seconds, const char* message);
void clear_deadline();

}  // namespace telquel
