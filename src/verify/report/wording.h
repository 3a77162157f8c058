#pragma once

#include <string>
#include <vector>

#include "verify/comparison.h"

// The wording that the reports share. It is plain text, which each report must still escape.

namespace telquel::verify {

std::string format_error(double error);
std::string title_of(const Finding& finding);

// A token's text in quotes, or else its number.
std::string spell(const Comparison& comparison, TokenId id);

struct Fact {
  std::string label;
  std::string text;
};

// The two sides, the tokens, and how the predictions compare.
std::vector<Fact> list_facts(const Comparison& comparison);

// A headline, and then the lines that explain it.
std::vector<std::string> state_verdict(const Comparison& comparison);

}  // namespace telquel::verify
