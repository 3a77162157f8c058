#pragma once

#include <string>

#include "verify/comparison.h"

// A comparison as text for a terminal, as JSON, and as HTML. Names and token text come from untrusted files,
// so each report escapes them.

namespace telquel::verify {

std::string text_report(const Comparison& comparison);
std::string json_report(const Comparison& comparison);
std::string html_report(const Comparison& comparison);  // one page, with no script and nothing to fetch

}  // namespace telquel::verify
