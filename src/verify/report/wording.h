#pragma once

#include <string>
#include <vector>

#include "verify/comparison.h"

// The wording that the reports share. It is plain text, which each report must still escape.

namespace telquel::verify {

std::string format_error(double error);
std::string title_of(const Finding& finding);

// Returns a token's text in quotes, or its id if the text is not available.
std::string spell(const Comparison& comparison, TokenId id);

struct Fact {
  std::string label;
  std::string text;
};

// Returns the report's summary lines: which two runs were compared, on which tokens, and how well their
// predictions agree.
std::vector<Fact> list_facts(const Comparison& comparison);

// Returns the verdict: a headline, and then the lines that explain it.
std::vector<std::string> state_verdict(const Comparison& comparison);

}  // namespace telquel::verify
