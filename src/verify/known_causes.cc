#include "verify/known_causes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/json/json.h"
#include "base/os/temporary_folder.h"
#include "program/op_traits.h"

namespace telquel::verify {
namespace {

// The normaliser and pre-tokenizer that a tokenizer class of transformers 5 uses instead of those in
// tokenizer.json.
struct ClassStages {
  std::string_view name;
  std::string_view normalizer;
  std::string_view pre_tokenizer;
};

constexpr auto kClassStages = std::to_array<ClassStages>({
    {"GPT2Tokenizer", "null", R"({"type": "ByteLevel", "add_prefix_space": false})"},
    {"GPT2Tokenizer", "null", R"({"type": "ByteLevel", "add_prefix_space": true})"},
    {"Qwen2Tokenizer", R"({"type": "NFC"})",
     R"({"type": "Sequence", "pretokenizers": [{"type": "Split", "behavior": "Isolated", "pattern": {"Regex":)"
     R"("(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*)"
     R"(|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}}, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})"},
});

bool gives_reference_ids(const Tokenizer& tokenizer, const EncodeOptions& options, const Sequence& sequence) {
  return std::ranges::equal(tokenizer.encode(sequence.text.value_or(""), options),
                            std::span(sequence.ids).first(sequence.prompt_tokens));
}

// Adds to `types` the types of the normalisers and pre-tokenizers in a tokenizer.json, or in one of its
// stages.
void collect_steps(const Json& part, std::set<std::string>& types) {
  if (!part.is_object()) return;
  if (part["type"].is_string() && part["type"].text != "Sequence") types.insert(part["type"].text);
  for (const char* stage : {"normalizer", "pre_tokenizer"}) collect_steps(part[stage], types);
  for (const char* list : {"normalizers", "pretokenizers"}) {
    for (const Json& step : part[list].items) collect_steps(step, types);
  }
}

// Whether the reference's ids result when `document` replaces the tokenizer.json of `folder`.
bool variant_fits(const Json& document, const Path& folder, const Sequence& sequence) {
  const TemporaryFolder copy;
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}) {
    if (is_file(folder / name)) write_file(copy.path() / name, read_file(folder / name));
  }
  write_file(copy.path() / "tokenizer.json", document.dump(Json::kCompact));
  return gives_reference_ids(*load_tokenizer(copy.path(), {}, /*force=*/true),
                             {.add_special = sequence.add_special_tokens}, sequence);
}

std::string explain_by_tokenizer_json(const Path& folder, const Sequence& sequence) {
  const Path file = folder / "tokenizer.json";
  Json document = read_json_file(file);
  if (is_file(folder / "tekken.json") && variant_fits(document, folder, sequence)) {
    return fmt::format(
        "the reference's ids are those of tokenizer.json, and telquel follows the tekken.json beside it, as "
        "mistral-common does. To compare like with like, give --tokenizer {}",
        file.string());
  }
  std::set<std::string> dropped;
  collect_steps(document, dropped);
  for (const ClassStages& stages : kClassStages) {
    document.set("normalizer", Json::parse(stages.normalizer, stages.name));
    document.set("pre_tokenizer", Json::parse(stages.pre_tokenizer, stages.name));
    if (!variant_fits(document, folder, sequence)) continue;
    std::set<std::string> kept;
    collect_steps(document, kept);
    std::erase_if(dropped, [&](const std::string& step) { return kept.contains(step); });
    return fmt::format(
        "transformers 5 {}its {} replaces the normaliser and pre-tokenizer of tokenizer.json, which gives "
        "exactly the reference's ids. telquel follows the file. Record the trace with --tokenizer {}",
        dropped.empty() ? "departs from the file: "
                        : fmt::format("drops the file's {} step{}: ", fmt::join(dropped, " and "),
                                      dropped.size() > 1 ? "s" : ""),
        stages.name, file.string());
  }
  return {};
}

}  // namespace

std::string explain_tokenization(const Tokenizer& tokenizer, const EncodeOptions& options,
                                 const Trace& reference) {
  const Sequence& sequence = reference.sequence;
  if (reference.is_from_telquel()) return {};
  if (!options.parse_special && gives_reference_ids(tokenizer, {options.add_special, true}, sequence)) {
    return "the reference turns the text of a control token into that token, and this tokenizer's own "
           "library "
           "leaves it as text. Record the trace with --ids, or from a text without one";
  }
  if (options.add_special && gives_reference_ids(tokenizer, {false, options.parse_special}, sequence)) {
    return "the reference leaves out the tokens that this tokenizer adds to a text, such as BOS. If that is "
           "meant, set add_special_tokens to false in the trace";
  }
  if (tokenizer.folder().empty()) return {};
  try {
    return explain_by_tokenizer_json(tokenizer.folder(), sequence);
  } catch (const Error&) {
    return {};  // no tokenizer.json, or no room to copy it, so the mismatch stays unexplained
  }
}

std::string explain_divergence(const Node& node, const Trace& reference) {
  if (reference.producer.find("transformers") == std::string::npos) return {};
  for (const Matrix* matrix : traits(node.op).matrices) {
    const bool is_ragged = matrix->scale_rows > 1 && matrix->group_cols > 0 &&
                           (matrix->rows % matrix->scale_rows != 0 || matrix->cols % matrix->group_cols != 0);
    if (matrix->codes.dtype != DType::kE4M3 || !is_ragged) continue;
    return fmt::format(
        "transformers 5.27 misreads an FP8 matrix whose sides are not multiples of its block, and this one "
        "is "
        "{} by {}, in blocks of {} by {}. Record the trace from weights that were decoded beforehand",
        matrix->rows, matrix->cols, matrix->scale_rows, matrix->group_cols);
  }
  return {};
}

}  // namespace telquel::verify
