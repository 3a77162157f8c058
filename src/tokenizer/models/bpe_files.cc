#include "tokenizer/models/bpe_files.h"

#include <algorithm>

#include "base/encoding.h"
#include "base/error.h"
#include "base/utf8.h"
#include "tokenizer/models/large_json.h"
#include "tokenizer/pipeline/added_tokens.h"

namespace telquel {
namespace {

namespace dom = simdjson::dom;

// simdjson's size() saturates at 2^24 - 1, so count the members by iterating.
template <class Container>
size_t count_members(const Container& container) {
  size_t count = 0;
  for (auto at = container.begin(); at != container.end(); ++at) ++count;
  return count;
}

Vocabulary read_vocabulary(dom::object entries, const Path& path) {
  Vocabulary vocabulary(count_members(entries));
  for (const auto [token, value] : entries) {
    int64_t id = 0;
    if (value.get(id) != simdjson::SUCCESS || id < 0 || id > kLargestTokenId) {
      fail(ErrorCode::kBadFile, "{}: the id of {} must be a whole number from 0 to {}", path.string(),
           quote(token), kLargestTokenId);
    }
    if (!vocabulary.add(token, static_cast<TokenId>(id))) {
      fail(ErrorCode::kBadFile, "{}: the token {} or its id, {}, is listed twice", path.string(),
           quote(token), id);
    }
  }
  if (vocabulary.count() == 0) fail(ErrorCode::kBadFile, "{}: the vocabulary is empty", path.string());
  return vocabulary;
}

void add_merge(BpeTables& tables, std::string_view left, std::string_view right, const Path& path) {
  const auto id_of = [&](std::string_view token) {
    if (const std::optional<TokenId> id = tables.vocabulary.find(token)) return *id;
    fail(ErrorCode::kBadFile, "{}: the merge of {} and {} needs the token {}, which the vocabulary lacks",
         path.string(), quote(left), quote(right), quote(token));
  };
  const TokenId left_id = id_of(left);
  const TokenId right_id = id_of(right);
  tables.merges.add(left_id, right_id, id_of(std::string(left).append(right)));
}

void add_merge_line(BpeTables& tables, std::string_view line, const Path& path) {
  if (line.starts_with("#version")) return;
  if (std::ranges::count(line, ' ') != 1) {
    fail(ErrorCode::kBadFile, "{}: the merge {} must be two tokens with a space between them", path.string(),
         quote(line));
  }
  const size_t space = line.find(' ');
  add_merge(tables, line.substr(0, space), line.substr(space + 1), path);
}

void read_merges(BpeTables& tables, dom::array merges, const Path& path) {
  constexpr std::string_view kComplaint = "each of model.merges must be a string or a pair of strings";
  tables.merges = MergeTable(count_members(merges));
  for (const dom::element merge : merges) {
    if (merge.is_array() && merge.get_array().size() == 2) {
      add_merge(tables, expect<std::string_view>(merge.at(0), path, kComplaint),
                expect<std::string_view>(merge.at(1), path, kComplaint), path);
    } else {
      add_merge_line(tables, expect<std::string_view>(merge, path, kComplaint), path);
    }
  }
}

// The members of `object` that are among `keys`, as JSON, each followed by a comma.
std::string members_as_json(dom::object object, std::initializer_list<std::string_view> keys) {
  std::string text;
  for (const auto [key, value] : object) {
    if (std::ranges::count(keys, key) > 0) text += fmt::format(R"("{}":{},)", key, simdjson::minify(value));
  }
  return text;
}

[[noreturn]] void refuse_model(std::string_view type, const Path& path) {
  fail(ErrorCode::kUnsupported,
       "{}: model: the type {} is not supported, only BPE, WordLevel, and Unigram of single characters or "
       "bytes",
       path.string(), quote(type));
}

// Returns the tokenizer model's type, and refuses an unsupported one. This runs before the vocabulary and
// merges are read, which would fail with a misleading error.
std::string_view read_model_type(dom::object model, const Path& path) {
  std::string_view type;
  if (model["type"].get(type) != simdjson::SUCCESS) {  // old files have no "type"
    type = model["merges"].error() == simdjson::SUCCESS ? "BPE" : "WordLevel";
    if (model["vocab"].is_array()) type = "Unigram";
    if (model["max_input_chars_per_word"].is_number()) type = "WordPiece";
  }
  if (type != "BPE" && type != "WordLevel" && (type != "Unigram" || !model["vocab"].is_array()))
    refuse_model(type, path);
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    std::string_view affix;
    if (model[key].get(affix) == simdjson::SUCCESS && !affix.empty()) {
      fail(ErrorCode::kUnsupported, "{}: model.{} is not supported", path.string(), key);
    }
  }
  double dropout = 0;
  if (model["dropout"].get(dropout) == simdjson::SUCCESS && dropout != 0) {
    fail(ErrorCode::kUnsupported, "{}: model.dropout is not supported; set it to null", path.string());
  }
  return type;
}

// Whether each token is one character, or a marker such as <eos>.
bool needs_no_merges(const Vocabulary& vocabulary) {
  for (TokenId id = 0; id < vocabulary.size(); ++id) {
    const std::string_view token = vocabulary.contains(id) ? vocabulary.token(id) : "";
    if (!token.empty() && first_utf8_char(token).length < token.size() && !is_marker({std::string(token)}))
      return false;
  }
  return true;
}

// Reads a Unigram model whose pieces are all single characters or markers. A text then has only one possible
// segmentation, so the model equals BPE without merges. Returns the options of that BPE model as JSON
// members, each followed by a comma.
std::string read_unigram(dom::object model, Vocabulary& vocabulary, const Path& path) {
  constexpr std::string_view kComplaint = "model.vocab must list distinct tokens, each with its score";
  constexpr std::string_view kBadUnknownId = "model.unk_id must be the index of a token in model.vocab";
  const auto pieces = expect<dom::array>(model["vocab"], path, kComplaint);
  vocabulary = Vocabulary(count_members(pieces));
  const bool has_unknown = model["unk_id"].error() == simdjson::SUCCESS && !model["unk_id"].is_null();
  int64_t unknown_id = -1;
  if (has_unknown) unknown_id = expect<int64_t>(model["unk_id"], path, kBadUnknownId);
  std::string unknown;
  for (const dom::element piece : pieces) {
    const TokenId id = vocabulary.count();
    if (id > kLargestTokenId || !vocabulary.add(expect<std::string_view>(piece.at(0), path, kComplaint), id))
      fail(ErrorCode::kBadFile, "{}: {}", path.string(), kComplaint);
    if (id == unknown_id) unknown = simdjson::minify(expect<dom::element>(piece.at(0), path, kComplaint));
  }
  if (vocabulary.count() == 0 || !needs_no_merges(vocabulary)) refuse_model("Unigram", path);
  // As in `tokenizers`, byte fallback applies only to what would otherwise be the unknown token.
  if (!has_unknown) return "";
  if (unknown.empty()) fail(ErrorCode::kBadFile, "{}: {}", path.string(), kBadUnknownId);
  return fmt::format(R"("unk_token":{},"fuse_unk":true,{})", unknown,
                     members_as_json(model, {"byte_fallback"}));
}

}  // namespace

TokenizerJson read_tokenizer_json(const Path& path) {
  constexpr std::string_view kComplaint = "it has no \"model\" object, so it is not a tokenizer.json";
  dom::document document;
  const auto root = expect<dom::object>(parse_file(path, document), path, kComplaint);
  const auto model = expect<dom::object>(root["model"], path, kComplaint);
  const std::string_view type = read_model_type(model, path);

  TokenizerJson file;
  std::string options;
  if (type == "Unigram") {
    options = read_unigram(model, file.tables.vocabulary, path);
  } else {
    file.tables.vocabulary =
        read_vocabulary(expect<dom::object>(model["vocab"], path, "model.vocab must be an object"), path);
    options = members_as_json(model, {"unk_token", "fuse_unk", "byte_fallback", "ignore_merges"});
  }
  const bool has_merges = model["merges"].error() == simdjson::SUCCESS && !model["merges"].is_null();
  if (type == "BPE" && (has_merges || !needs_no_merges(file.tables.vocabulary)))
    read_merges(file.tables, expect<dom::array>(model["merges"], path, "model.merges must be a list"), path);
  file.pipeline = fmt::format(
      R"({{{}"model":{{{}"type":"{}"}}}})",
      members_as_json(root, {"added_tokens", "normalizer", "pre_tokenizer", "post_processor", "decoder"}),
      options, type);
  return file;
}

BpeTables read_vocab_and_merges(const Path& vocab, const Path& merges) {
  dom::document document;
  const auto entries = expect<dom::object>(parse_file(vocab, document), vocab, "it must map tokens to ids");
  const std::string text = decode_text(read_tokenizer_file(merges), merges.string());
  std::vector<std::string_view> lines;
  for (size_t at = 0; at < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", at), text.size());
    const std::string_view line = std::string_view(text).substr(at, end - at);
    if (line.find_first_not_of(" \t") != std::string_view::npos) lines.push_back(line);
    at = end + 1;
  }
  BpeTables tables{read_vocabulary(entries, vocab), MergeTable(0)};
  if (lines.empty() && !needs_no_merges(tables.vocabulary))
    fail(ErrorCode::kBadFile, "{} is empty; download it again", merges.string());
  read_merge_lines(tables, lines, merges);
  return tables;
}

void read_merge_lines(BpeTables& tables, std::span<const std::string_view> lines, const Path& path) {
  tables.merges = MergeTable(lines.size());
  for (const std::string_view line : lines) add_merge_line(tables, line, path);
}

}  // namespace telquel
