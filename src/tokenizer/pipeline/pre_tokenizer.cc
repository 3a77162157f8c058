#include "tokenizer/pipeline/pre_tokenizer.h"

#include <string>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "tokenizer/pipeline/byte_spelling.h"

namespace telquel {
namespace {

using SplittingStep = std::function<void(Piece, const PieceSink&)>;

constexpr size_t kMostSteps = 64;    // bounds the recursion, as each step calls the next
constexpr int kMostRespellings = 4;  // ByteLevel and Metaspace steps, each of which can lengthen a text

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWordsAndSymbols = R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

// What a split does with each delimiter, as SplitDelimiterBehavior does in the `tokenizers` package.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior parse_behavior(const JsonCursor& spec) {
  const std::string name = spec.text_or("Isolated");
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  fail_unsupported(spec, quote(name));
}

bool joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !left_is_delimiter && right_is_delimiter;
    case Behavior::kMergedWithNext:
      return left_is_delimiter && !right_is_delimiter;
    case Behavior::kContiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

// The delimiters are the pattern's matches, or with `invert` the gaps between them.
SplittingStep split_at(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const PieceSink& sink) {
    const std::vector<Pattern::Segment> segments = pattern.partition(piece.text);
    size_t begin = 0;
    for (size_t i = 0; i < segments.size(); ++i) {
      const bool delimiter = segments[i].matched != invert;
      if (i + 1 < segments.size() && joins(behavior, delimiter, segments[i + 1].matched != invert)) continue;
      if (!delimiter || behavior != Behavior::kRemoved) sink(piece.slice(begin, segments[i].end));
      begin = segments[i].end;
    }
  };
}

SplittingStep split_every(TokenId characters) {
  return [characters](Piece piece, const PieceSink& sink) {
    for (size_t begin = 0, end = 0; begin < piece.text.size(); begin = end) {
      for (TokenId n = 0; n < characters && end < piece.text.size(); ++n)
        end += first_utf8_char(piece.text.substr(end)).length;
      sink(piece.slice(begin, end));
    }
  };
}

void prefix_space(Piece piece, const PieceSink& sink) {
  const std::string text = (piece.text.starts_with(' ') ? "" : " ") + std::string(piece.text);
  sink({text, piece.starts_text});
}

void spell_bytes(Piece piece, const PieceSink& sink) {
  const std::string text = to_byte_alphabet(piece.text);
  sink({text, piece.starts_text});
}

SplittingStep mark_spaces(std::string mark, PrependScheme scheme) {
  return [mark = std::move(mark), scheme](Piece piece, const PieceSink& sink) {
    std::string text;
    for (const char& c : piece.text) text += c == ' ' ? mark : std::string_view(&c, 1);
    const bool prepend =
        scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && piece.starts_text);
    if (prepend && !text.starts_with(mark)) text.insert(0, mark);
    sink({text, piece.starts_text});
  };
}

void add_steps(const JsonCursor& spec, std::vector<SplittingStep>& steps) {
  const std::string type = spec["type"].text();
  if (type == "ByteLevel") {
    if (spec["add_prefix_space"].flag_or(true)) steps.emplace_back(prefix_space);
    if (spec["use_regex"].flag_or(true))
      steps.push_back(split_at(Pattern::regex(kGpt2Words), Behavior::kIsolated));
    steps.emplace_back(spell_bytes);
  } else if (type == "Metaspace") {
    const std::string mark = read_character(spec["replacement"]);
    steps.push_back(mark_spaces(mark, parse_prepend_scheme(spec)));
    if (spec["split"].flag_or(true))
      steps.push_back(split_at(Pattern::literal(mark), Behavior::kMergedWithNext));
  } else if (type == "Split") {
    steps.push_back(split_at(read_pattern(spec["pattern"]), parse_behavior(spec["behavior"]),
                             spec["invert"].flag_or(false)));
  } else if (type == "FixedLength") {
    const TokenId length = read_index(spec["length"]);
    if (length == 0) spec["length"].reject("must be above 0");
    steps.push_back(split_every(length));
  } else if (type == "Digits") {
    const bool individual = spec["individual_digits"].flag_or(false);
    steps.push_back(split_at(Pattern::regex(individual ? R"(\p{N})" : R"(\p{N}+)"), Behavior::kIsolated));
  } else if (type == "Punctuation") {
    steps.push_back(split_at(Pattern::regex(kPunctuation), parse_behavior(spec["behavior"])));
  } else if (type == "Whitespace") {
    steps.push_back(split_at(Pattern::regex(kWordsAndSymbols), Behavior::kRemoved, /*invert=*/true));
  } else if (type == "WhitespaceSplit") {
    steps.push_back(split_at(Pattern::regex(R"(\s+)"), Behavior::kRemoved));
  } else {
    fail_unsupported_type(spec);
  }
}

}  // namespace

PrependScheme parse_prepend_scheme(const JsonCursor& metaspace) {
  const JsonCursor scheme = metaspace["prepend_scheme"];
  const std::string name = scheme.text_or(metaspace["add_prefix_space"].flag_or(true) ? "always" : "never");
  if (name == "always") return PrependScheme::kAlways;
  if (name == "first") return PrependScheme::kFirst;
  if (name == "never") return PrependScheme::kNever;
  fail_unsupported(scheme, quote(name));
}

PreTokenizer::PreTokenizer(const JsonCursor& spec) {
  int respellings = 0;
  for (const JsonCursor& step : read_steps(spec, "pretokenizers")) {
    add_steps(step, steps_);
    if ((step["type"].text() == "ByteLevel" || step["type"].text() == "Metaspace") &&
        ++respellings > kMostRespellings)
      fail_unsupported(spec,
                       fmt::format("a Sequence of over {} ByteLevel and Metaspace steps", kMostRespellings));
    if (steps_.size() > kMostSteps)
      fail_unsupported(spec, fmt::format("a Sequence of over {} steps", kMostSteps));
  }
}

void PreTokenizer::run(size_t step, Piece piece, const PieceSink& sink) const {
  if (piece.text.empty()) return;
  if (step == steps_.size()) return sink(piece);
  steps_[step](piece, [&](Piece part) { run(step + 1, part, sink); });
}

}  // namespace telquel
