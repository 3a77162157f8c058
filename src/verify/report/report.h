#pragma once

#include <string>

#include "verify/comparison.h"

// A comparison, for a terminal, a program and a browser. Names and token text come from files, and each of
// these makes them safe for where it is shown.

namespace telquel::verify {

std::string text_report(const Comparison& comparison);
std::string json_report(const Comparison& comparison);
std::string html_report(const Comparison& comparison);  // one page, with no script and nothing to fetch

}  // namespace telquel::verify
