#include "tokenizer/regex/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "tokenizer/regex/pattern_syntax.h"
#include "tokenizer/regex/pcre2_unicode_shim.h"

namespace telquel {
namespace {

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

std::string describe(int status) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(status, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

Owned<pcre2_code> compile(std::string_view source, uint32_t options, std::string_view original) {
  int status = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(units(source), source.size(), options | PCRE2_UTF, &status, &offset, nullptr);
  if (code == nullptr) {
    fail(ErrorCode::kUnsupported, "the pattern {} is not supported: {}", quote(original), describe(status));
  }
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // if this fails, PCRE2 falls back to its interpreter
  return own(code, pcre2_code_free);
}

// Runs a pattern over one text. The match limits grow with the text's length, so that only runaway
// backtracking reaches them.
class Search {
 public:
  Search(const pcre2_code* code, std::string_view text) : code_(code), text_(text) {
    constexpr size_t kBaseSteps = 10'000'000;
    constexpr size_t kStepsPerByte = 64;
    const size_t steps = std::min<size_t>(kBaseSteps + (kStepsPerByte * text.size()), UINT32_MAX);
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(steps));
    pcre2_set_depth_limit(context_.get(), static_cast<uint32_t>(steps));
  }

  // Returns PCRE2's status, which is zero or more for a match.
  int find(size_t from) {
    const int status = attempt(from);
    if (status != PCRE2_ERROR_JIT_STACKLIMIT) return status;
    // Retry with a larger JIT stack, which only a repeated group needs. The stack reserves address space, but
    // uses memory only as it grows.
    constexpr size_t kBaseStack = size_t{1} << 20;
    constexpr size_t kStackPerByte = 256;
    const size_t largest = kBaseStack + (kStackPerByte * text_.size());
    stack_ = own(pcre2_jit_stack_create(kBaseStack, largest, nullptr), pcre2_jit_stack_free);
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    return attempt(from);
  }

  Pattern::Segment match() const {
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(data_.get());
    return {bounds[0], bounds[1], true};
  }

 private:
  int attempt(size_t from) {
    return pcre2_match(code_, units(text_), text_.size(), from, PCRE2_NO_UTF_CHECK, data_.get(),
                       context_.get());
  }

  const pcre2_code* code_;
  std::string_view text_;
  Owned<pcre2_match_data> data_ = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context_ = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
};

}  // namespace

struct Pattern::Compiled {
  Compiled(std::string_view original, const Pcre2Source& translated, uint32_t options)
      : source(original),
        uses_categories(translated.uses_categories),
        code(compile(translated.text, options, original)) {}

  std::string source;
  bool uses_categories;
  Owned<pcre2_code> code;
};

Pattern::Pattern(std::shared_ptr<const Compiled> compiled) : compiled_(std::move(compiled)) {}

Pattern Pattern::regex(std::string_view source) {
  return Pattern(std::make_shared<Compiled>(source, translate_oniguruma(source),
                                            PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C));
}

Pattern Pattern::literal(std::string_view text) {
  return Pattern(std::make_shared<Compiled>(text, Pcre2Source{std::string(text)}, PCRE2_LITERAL));
}

std::vector<Pattern::Segment> Pattern::partition(std::string_view text) const {
  std::vector<Segment> segments;
  if (text.empty()) return segments;
  const std::optional<std::string> disguised =
      compiled_->uses_categories ? with_newer_unicode(text) : std::nullopt;
  Search search(compiled_->code.get(), disguised ? *disguised : text);
  size_t done = 0;
  for (size_t from = 0; from <= text.size();) {
    const int status = search.find(from);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) {
      fail(ErrorCode::kUnsupported, "the tokenizer's pattern {} cannot split this text: {}",
           quote(compiled_->source), describe(status));
    }
    const Segment match = search.match();
    if (match.end == done && !segments.empty()) {  // skip an empty match right after the last match
      from += from < text.size() ? first_utf8_char(text.substr(from)).length : 1;
      continue;
    }
    if (match.begin > done) segments.push_back({done, match.begin, false});
    segments.push_back(match);
    from = done = match.end;
  }
  if (done < text.size()) segments.push_back({done, text.size(), false});
  return segments;
}

}  // namespace telquel
