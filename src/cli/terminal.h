#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "telquel/types.h"

namespace telquel::cli {

// Writes and flushes. Throws if standard output cannot take it.
void print_to(std::FILE* stream, std::string_view text);

// Text that comes from a model or its files, to standard output: byte for byte into a pipe or a file, and
// with control characters made visible on a terminal.
void print_untrusted(std::string_view text);

// Each is one line on standard error.
void report_info(std::string_view message);
void report_warning(std::string_view message);
void report_error(std::string_view message);
void report_out_of_memory();

void log_only_warnings(LogLevel level, std::string_view message);

// Logs as above, and draws downloads as a progress bar.
Reporter terminal_reporter();

// A progress bar, as a function that takes the number of tokens done and their total.
std::function<void(int64_t, int64_t)> token_progress(const std::string& label);

}  // namespace telquel::cli
