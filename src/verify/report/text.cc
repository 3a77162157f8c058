#include <fmt/format.h>

#include <algorithm>

#include "base/utf8.h"
#include "verify/report/report.h"
#include "verify/report/wording.h"

namespace telquel::verify {

// The verdict comes last, so that a long table does not scroll it out of view.
std::string text_report(const Comparison& comparison) {
  std::string text;
  const auto add = [&](const std::string& line) { text += escape_controls(line) + "\n"; };

  size_t width = 3;
  for (const Finding& finding : comparison.findings) width = std::max(width, title_of(finding).size());
  width = std::min<size_t>(width, 72);
  const auto row = [&](const auto&... cells) {
    return fmt::format("{1:<{0}}  {2:<13} {3:>8} {4:>8} {5:>9}", width, cells...);
  };
  add(row("tap", "op", "mean", "worst", "tolerance"));
  for (const Finding& finding : comparison.findings) {
    std::string line = row(title_of(finding), finding.op, format_error(finding.mean_error()),
                           format_error(finding.worst.error), format_error(finding.tolerance));
    if (const auto first = finding.first_excess())
      line += fmt::format("  DIVERGES from position {}", first->position);
    add(line);
  }

  add("");
  for (const Fact& fact : list_facts(comparison)) add(fmt::format("{:<17}{}", fact.label, fact.text));
  for (const std::string& note : comparison.notes) add(fmt::format("{:<17}{}", "Note", note));
  add("");
  std::string_view indent;
  for (const std::string& line : state_verdict(comparison)) {
    add(fmt::format("{}{}", indent, line));
    indent = "  ";
  }
  return text;
}

}  // namespace telquel::verify
