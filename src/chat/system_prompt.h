#pragma once

#include <chrono>
#include <string>

#include "base/os/file.h"

namespace telquel {

std::chrono::year_month_day local_date();

// Returns the text of CHAT_SYSTEM_PROMPT.txt in `folder`, or an empty string if there is no such file.
std::string read_system_prompt(const Path& folder);

// Trims a system prompt, and replaces {today} and {yesterday} in it by ISO dates.
std::string with_dates(std::string text, std::chrono::year_month_day today);

}  // namespace telquel
