#pragma once

#include <span>
#include <string_view>

#include "checkpoint/nano.h"
#include "program/program.h"

// The lines that the GEN protocol puts on standard error. Clients may parse any of them.

namespace telquel::cli {

void report_memory(std::string_view stage);
void report_layout(const NanoHeader& header, std::span<const std::byte> file);

// Prints the OP_PROFILE line. `node_seconds` is the time of each of the program's nodes.
void report_profile(const Program& program, std::span<const double> node_seconds, double sampling_seconds);

}  // namespace telquel::cli
