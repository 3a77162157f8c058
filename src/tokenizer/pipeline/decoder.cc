#include "tokenizer/pipeline/decoder.h"

#include <utility>

#include "base/error.h"
#include "base/utf8.h"
#include "tokenizer/pipeline/byte_spelling.h"
#include "tokenizer/pipeline/normalizer.h"
#include "tokenizer/pipeline/pre_tokenizer.h"

namespace telquel {
namespace {

using Token = Decoder::Token;
using DecodingStep = std::function<void(Token&)>;

void separate_with_spaces(Token& token) {
  if (!token.starts_text) token.bytes.insert(token.bytes.begin(), ' ');
}

void byte_level(Token& token) {
  if (!token.plain) token.bytes = from_byte_alphabet(token.bytes).value_or(token.bytes);
}

void byte_fallback(Token& token) {
  if (const auto byte = from_byte_token(token.bytes)) token.bytes.assign(1, static_cast<char>(*byte));
}

DecodingStep replace(Pattern pattern, std::string content, std::string content_at_start) {
  return [pattern = std::move(pattern), later = std::move(content),
          first = std::move(content_at_start)](Token& token) {
    // Leave a raw byte from a byte-fallback token as it is, since a pattern needs valid UTF-8.
    if (find_invalid_utf8(token.bytes) != std::string::npos) return;
    token.bytes = replace_all(token.bytes, pattern, token.starts_text ? first : later);
  };
}

// `fused` means that an earlier step has joined the tokens into one text. Strip then applies to that whole
// text, and only its first character can be stripped while streaming.
DecodingStep strip(const JsonCursor& spec, bool fused) {
  const TokenId start = read_index(spec["start"]);
  const TokenId stop = read_index(spec["stop"]);
  if (fused && (start > 1 || stop > 0))
    fail_unsupported(spec, "a Strip of more than a text's first character");
  return [content = read_character(spec["content"]), start, stop, fused](Token& token) {
    if (fused && !token.starts_text) return;
    std::string& bytes = token.bytes;
    for (TokenId n = 0; n < start && bytes.starts_with(content); ++n) bytes.erase(0, content.size());
    for (TokenId n = 0; n < stop && bytes.ends_with(content); ++n)
      bytes.resize(bytes.size() - content.size());
  };
}

DecodingStep parse_decoding_step(const JsonCursor& spec, bool fused) {
  const std::string type = spec["type"].text();
  if (type == "Strip") return strip(spec, fused);
  if (type == "ByteLevel") return byte_level;
  if (fused) fail_unsupported(spec, quote(type) + " after Fuse or ByteLevel");
  if (type == "ByteFallback") return byte_fallback;
  if (type == "Replace")
    return replace(read_pattern(spec["pattern"]), spec["content"].text(), spec["content"].text());
  if (type == "Metaspace") {
    const bool prepends = parse_prepend_scheme(spec) != PrependScheme::kNever;
    return replace(Pattern::literal(read_character(spec["replacement"])), " ", prepends ? "" : " ");
  }
  fail_unsupported_type(spec);
}

}  // namespace

Decoder::Decoder(const JsonCursor& spec) {
  if (!spec) steps_.emplace_back(separate_with_spaces);
  bool fused = false;
  bool is_bytes = false;
  for (const JsonCursor& step : read_steps(spec, "decoders")) {
    const std::string type = step["type"].text();
    if (type == "ByteLevel" && std::exchange(is_bytes, true)) fail_unsupported(step, "a second ByteLevel");
    if (type != "Fuse") steps_.push_back(parse_decoding_step(step, fused));
    fused = fused || type == "Fuse" || type == "ByteLevel";
  }
}

std::string Decoder::apply(Token token) const {
  const size_t given = token.bytes.size();
  for (const DecodingStep& step : steps_) {
    step(token);
    check_growth(given, token.bytes.size());
  }
  return std::move(token.bytes);
}

}  // namespace telquel
