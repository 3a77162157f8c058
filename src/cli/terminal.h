#pragma once

#include <cstdio>
#include <string>
#include <string_view>

#include "telquel/types.h"

namespace telquel::cli {

// Writes `text` to `stream` and flushes it. Throws if a write to standard output fails.
void print_to(std::FILE* stream, std::string_view text);

// Prints text from a model or its files to standard output. A pipe or a file gets the exact bytes, while on a
// terminal control characters are escaped.
void print_untrusted(std::string_view text);

// Each of these prints one line on standard error.
void report_info(std::string_view message);
void report_warning(std::string_view message);
void report_error(std::string_view message);
void report_out_of_memory();

void log_only_warnings(LogLevel level, std::string_view message);

// Returns a Reporter that logs to standard error, and shows downloads as a progress bar.
Reporter terminal_reporter();

// A progress bar, as a function that takes the number of tokens done and their total.
std::function<void(int64_t, int64_t)> token_progress(const std::string& label);

}  // namespace telquel::cli
