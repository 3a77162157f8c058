#include "tokenizer/pipeline/normalizer.h"

#include "base/error.h"
#include "tokenizer/unicode.h"

namespace telquel {
namespace {

using Text = Normalizer::Text;
using NormalizingStep = std::function<void(Text&)>;

NormalizingStep normal_form(NormalForm form) {
  return [form](Text& text) { text.bytes = to_normal_form(text.bytes, form); };
}

NormalizingStep strip(bool left, bool right) {
  return [left, right](Text& text) {
    std::string_view kept = text.bytes;
    if (left) kept = without_leading_space(kept);
    if (kept.size() < text.bytes.size()) text.starts_text = false;
    text.bytes = std::string(right ? without_trailing_space(kept) : kept);
  };
}

NormalizingStep parse_normalizing_step(const JsonCursor& spec) {
  const std::string type = spec["type"].text();
  if (type == "NFC") return normal_form(NormalForm::kNfc);
  if (type == "NFD") return normal_form(NormalForm::kNfd);
  if (type == "NFKC") return normal_form(NormalForm::kNfkc);
  if (type == "NFKD") return normal_form(NormalForm::kNfkd);
  if (type == "Lowercase") return [](Text& text) { text.bytes = to_lowercase(text.bytes); };
  if (type == "Strip") return strip(spec["strip_left"].flag_or(true), spec["strip_right"].flag_or(true));
  if (type == "Prepend") {
    return [prefix = spec["prepend"].text()](Text& text) {
      if (!text.bytes.empty()) text.bytes.insert(0, prefix);
    };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(spec["pattern"]), content = spec["content"].text()](Text& text) {
      text.bytes = replace_all(text.bytes, pattern, content);
    };
  }
  fail_unsupported_type(spec);
}

}  // namespace

Normalizer::Normalizer(const JsonCursor& spec) {
  for (const JsonCursor& step : read_steps(spec, "normalizers"))
    steps_.push_back(parse_normalizing_step(step));
}

Text Normalizer::apply(Text text) const {
  const size_t given = text.bytes.size();
  for (const NormalizingStep& step : steps_) {
    step(text);
    check_growth(given, text.bytes.size());
  }
  return text;
}

void check_growth(size_t bytes_before, size_t bytes_after) {
  constexpr size_t kMostGrowth = 32;  // NFKD can grow a text 11 times, and "▁" for each space 3 times
  constexpr size_t kAllowance = 32;   // extra bytes; few, since each token and each run of text gets them
  if (bytes_after <= kAllowance + (kMostGrowth * bytes_before)) return;
  fail(ErrorCode::kUnsupported,
       "the tokenizer's rules make a text more than {} times as long; use another tokenizer", kMostGrowth);
}

std::string replace_all(std::string_view text, const Pattern& pattern, std::string_view replacement) {
  std::string result;
  for (const auto& [begin, end, matched] : pattern.partition(text)) {
    result += matched ? replacement : text.substr(begin, end - begin);
    check_growth(text.size(), result.size());
  }
  return result;
}

}  // namespace telquel
