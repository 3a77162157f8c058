#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "tokenizer/confinement.h"
#include "tokenizer/gguf/gguf_tokenizer.h"
#include "tokenizer/models/bpe_files.h"
#include "tokenizer/models/bpe_tokenizer.h"
#include "tokenizer/models/character_file.h"
#include "tokenizer/models/sentencepiece.h"
#include "tokenizer/models/tekken.h"
#include "tokenizer/tokenizer_class.h"

namespace telquel {
namespace {

constexpr std::string_view kSupported =
    "use a tokenizer.json, a tekken.json, a tokenizer.model, or a vocab.json with its merges.txt";
constexpr std::string_view kWordPieceFile = "vocab.txt";
constexpr std::array kSentencePieceFiles = {"tokenizer.model", "spiece.model"};

// nanoGPT's character-level tokenizer (meta.pkl), written as a tokenizer.json pipeline.
constexpr std::string_view kCharacterPipeline = R"({
  "pre_tokenizer": {"type": "FixedLength", "length": 1},
  "model": {"type": "WordLevel"},
  "decoder": {"type": "Fuse"}})";

TokenizerConfig read_supported_config(const Path& folder, const Reporter& reporter, bool force) {
  TokenizerConfig config = read_tokenizer_config(folder);
  for (const std::string& problem : config.unsupported)
    refuse_unless_forced(force, reporter, ErrorCode::kUnsupported, problem);
  return config;
}

std::unique_ptr<Tokenizer> load_tokenizer_json(const Path& path, const Reporter& reporter, bool force) {
  TokenizerJson file = read_tokenizer_json(path);
  // If the file is not named tokenizer.json, the config files beside it may belong to another tokenizer.
  TokenizerConfig config;
  if (path.filename() == "tokenizer.json")
    config = read_supported_config(path.parent_path(), reporter, force);
  apply_class_defaults(config, file.tables.vocabulary);
  // With a tokenizer.json, transformers ignores add_bos_token and add_eos_token, and leaves those tokens to
  // the post-processor.
  config.add_bos = always_adds_bos(config);
  config.add_eos = false;
  Json pipeline = parse_json_file(file.pipeline, path.string());
  apply_class_settings(config, path, pipeline);
  if (mend_mistral_pattern(config, file.tables.vocabulary, pipeline))
    log_info(reporter, fmt::format("using Mistral's split pattern in place of the one in {}", path.string()));
  return make_bpe_tokenizer(std::move(file.tables), JsonCursor::in_file(pipeline, path.native()), config,
                            reporter);
}

std::unique_ptr<Tokenizer> load_vocab_and_merges(const Path& folder, const Reporter& reporter, bool force) {
  const Path vocab = folder / "vocab.json";
  const Path merges = folder / "merges.txt";
  for (const Path& file : {vocab, merges}) {
    if (!has_tokenizer_file(folder, file.filename()))
      fail(ErrorCode::kNotFound, "cannot open {}: there is no such file", file.string());
  }
  TokenizerConfig config = read_supported_config(folder, reporter, force);
  const bool is_guess = config.tokenizer_class.empty();
  if (is_guess) config.tokenizer_class = "GPT2Tokenizer";
  const Json pipeline = class_pipeline(config, vocab);
  BpeTables tables = read_vocab_and_merges(vocab, merges);
  if (is_guess && !suits_gpt2_pipeline(tables.vocabulary)) {
    refuse_unless_forced(
        force, reporter, ErrorCode::kUnsupported,
        fmt::format("{} was not trained as GPT-2's was, and has no tokenizer_class; give one "
                    "in tokenizer_config.json, or use the model's tokenizer.json",
                    vocab.string()));
  } else if (is_guess) {
    log_info(reporter,
             fmt::format("no tokenizer_class is given for {}; taking it for GPT-2's", vocab.string()));
  }
  apply_class_defaults(config, tables.vocabulary);
  return make_bpe_tokenizer(std::move(tables), JsonCursor::in_file(pipeline, vocab.native()), config,
                            reporter);
}

std::unique_ptr<Tokenizer> load_characters(const Path& path, const Reporter& reporter) {
  const Json pipeline = parse_json_file(kCharacterPipeline, path.string());
  return make_bpe_tokenizer({read_character_file(path), MergeTable(0)},
                            JsonCursor::in_file(pipeline, path.native()), {}, reporter);
}

// If the file does not have one of the usual names, the config files beside it may belong to another
// tokenizer.
std::unique_ptr<Tokenizer> load_pieces(const Path& path, const Reporter& reporter, bool force) {
  if (std::ranges::count(kSentencePieceFiles, path.filename()) == 0) return load_sentencepiece(path, {});
  return load_sentencepiece(path, read_supported_config(path.parent_path(), reporter, force));
}

std::unique_ptr<Tokenizer> load_folder(const Path& folder, const Reporter& reporter, bool force) {
  const auto has = [&](const char* name) { return has_tokenizer_file(folder, name); };
  if (has("tekken.json")) return load_tekken(folder / "tekken.json");
  if (has("tokenizer.json")) return load_tokenizer_json(folder / "tokenizer.json", reporter, force);
  const bool has_vocab = has("vocab.json");
  const bool has_merges = has("merges.txt");
  if (has_vocab && has_merges) return load_vocab_and_merges(folder, reporter, force);
  for (const char* name : kSentencePieceFiles) {
    if (has(name)) return load_pieces(folder / name, reporter, force);
  }
  if (has("meta.pkl")) return load_characters(folder / "meta.pkl", reporter);
  if (has_vocab || has_merges)
    return load_vocab_and_merges(folder, reporter, force);  // throws, naming the missing file
  if (const Path other = folder / kWordPieceFile; is_file(other))
    log_warning(reporter, fmt::format("{} is not a supported tokenizer; {}", other.string(), kSupported));
  return nullptr;
}

std::unique_ptr<Tokenizer> load_file(const Path& path, const Reporter& reporter, bool force) {
  const Path name = path.filename();
  if (name.extension() == ".json" && name.string().find("tekken") != std::string::npos)
    return load_tekken(path);
  if (name == "vocab.json" || name == "merges.txt")
    return load_vocab_and_merges(path.parent_path(), reporter, force);
  if (name.extension() == ".pkl") return load_characters(path, reporter);
  if (name.extension() == ".model" || (name.stem().extension() == ".model" && name.extension() != ".json"))
    return load_pieces(path, reporter, force);  // also for names such as tokenizer.model.v3
  if (is_file(path) && name == kWordPieceFile) {
    fail(ErrorCode::kUnsupported, "{} is not a supported tokenizer; {}", path.string(), kSupported);
  }
  return load_tokenizer_json(path, reporter, force);
}

}  // namespace

std::vector<TokenId> encode_raw_prompt(const Tokenizer& tokenizer, std::string_view text,
                                       const RawPromptOptions& options) {
  std::vector<TokenId> ids =
      tokenizer.encode(text, {.add_special = options.add_special.value_or(true),
                              .parse_special = options.parse_special.value_or(true),
                              .overrides_split_special = options.parse_special.has_value()});
  if (options.add_special || ids.size() < 2 || ids[0] != tokenizer.bos() || ids[1] != ids[0]) return ids;
  if (const std::vector<TokenId> added = tokenizer.encode("", {}); !added.empty() && added[0] == ids[0])
    ids.erase(ids.begin());
  return ids;
}

std::unique_ptr<Tokenizer> load_tokenizer(const Path& path, const Reporter& reporter, bool force) {
  if (path.extension() == ".gguf" || is_gguf_file(path))
    return load_gguf_tokenizer(path, reporter, force, {});
  std::unique_ptr<Tokenizer> tokenizer =
      is_folder(path) ? load_folder(path, reporter, force) : load_file(path, reporter, force);
  if (tokenizer)
    tokenizer->folder_ =
        is_folder(path) ? std::filesystem::absolute(path) : std::filesystem::absolute(path).parent_path();
  return tokenizer;
}

}  // namespace telquel
