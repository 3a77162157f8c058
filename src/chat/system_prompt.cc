#include "chat/system_prompt.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "base/input_limits.h"
#include "tokenizer/confinement.h"
#include "tokenizer/pipeline/normalizer.h"
#include "tokenizer/unicode.h"

namespace telquel {
namespace {

namespace chrono = std::chrono;

std::string to_iso(chrono::year_month_day date) {
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                     static_cast<unsigned>(date.day()));
}

}  // namespace

chrono::year_month_day local_date() {
  const std::tm now = fmt::localtime(std::time(nullptr));
  return chrono::year(now.tm_year + 1900) / (now.tm_mon + 1) / now.tm_mday;
}

std::string read_system_prompt(const Path& folder) {
  const Path path = folder / "CHAT_SYSTEM_PROMPT.txt";
  if (folder.empty() || !has_prompt_file(folder, path.filename())) return {};
  std::string text = replace_all(read_text_file(path, kLongestPrompt), Pattern::literal("\r\n"), "\n");
  std::ranges::replace(text, '\r', '\n');
  return text;
}

std::string with_dates(std::string text, chrono::year_month_day today) {
  text = replace_all(text, Pattern::literal("{today}"), to_iso(today));
  text =
      replace_all(text, Pattern::literal("{yesterday}"), to_iso(chrono::sys_days(today) - chrono::days(1)));
  return std::string(without_trailing_space(without_leading_space(text)));
}

}  // namespace telquel
