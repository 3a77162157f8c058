#include "cli/migrating/rewrite/reports.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/json/json.h"
#include "base/os/process.h"
#include "base/utf8.h"
#include "checkpoint/discovery.h"
#include "cli/terminal.h"
#include "tokenizer/streaming/text_stream.h"

namespace telquel::cli {
namespace {

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

std::vector<std::string> file_names(const Path& folder) {
  constexpr size_t kMostListed = 50;
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (is_file(entry->path())) names.push_back(entry->path().filename().string());
  }
  std::ranges::sort(names);
  names.resize(std::min(names.size(), kMostListed));
  return names;
}

}  // namespace

void print_report(std::string_view text) {
  print_to(stderr, (is_terminal(stderr) ? escape_controls(text, "\n\t") : std::string(text)) + "\n");
}

void print_inspected(std::span<const Path> roots) {
  Json report = Json::array();
  for (const Path& root : roots) {
    std::error_code ignored;
    report.push(Json::object({{"candidate_root", root.string()},
                              {"exists", std::filesystem::exists(root, ignored)},
                              {"is_directory", is_folder(root)}}));
    for (const Path& parent : {root, root / "checkpoints"}) {
      for (const Path& child : child_folders(parent)) {
        report.push(Json::object({{"path", child.string()},
                                  {"has_config", is_file(child / "config.json")},
                                  {"has_model_pt", is_file(child / "model.pt")},
                                  {"files", file_names(child)}}));
      }
    }
  }
  print_report(report.dump(Json::kIndented));
}

void print_setup(const RewriteSetup& setup) {
  print_report(
      Json::object({{"checkpoint", setup.checkpoint.string()},
                    {"architecture_script", text_or_null(setup.architecture_script.value_or("").string())},
                    {"tokenizer", setup.tokenizer.string()},
                    {"rewrite_mode", setup.rewrite_mode}})
          .dump(Json::kIndented));
}

std::string describe_top_tokens(std::span<const float> logits, int64_t count, const Tokenizer& tokenizer) {
  std::vector<TokenId> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  count = std::min(count, std::ssize(ids));
  std::ranges::partial_sort(ids, ids.begin() + count, {},
                            [&](TokenId id) { return std::pair(-logits[id], id); });
  std::string items;
  for (const TokenId& id : std::span(ids).first(count)) {
    items += fmt::format(R"({}{{"id": {}, "token": {}, "logit": {}}})", items.empty() ? "" : ", ", id,
                         Json(decode(tokenizer, {&id, 1}, true)).dump(Json::kCompact),
                         std::isfinite(logits[id]) ? Json(logits[id]).dump() : "-Infinity");
  }
  return fmt::format("raw top tokens: [{}]", items);
}

void print_metrics(const RewriteSetup& setup, const Checkpoint& checkpoint, const RewriteMetrics& metrics) {
  const std::string architecture = checkpoint.config().spelling("architecture");
  const double rate = static_cast<double>(metrics.generated_tokens) / metrics.elapsed_seconds;
  const Json report = Json::object({
      {"architecture", text_or_null(architecture.empty() ? checkpoint.model_type() : architecture)},
      {"model_type", text_or_null(checkpoint.model_type())},
      {"checkpoint", setup.checkpoint.string()},
      {"tokenizer", setup.tokenizer.string()},
      {"parameters", metrics.parameters},
      {"prompt_tokens", metrics.prompt_tokens},
      {"generated_tokens", metrics.generated_tokens},
      {"elapsed_seconds", metrics.elapsed_seconds},
      {"tokens_per_second", metrics.elapsed_seconds > 0 ? Json(rate) : Json()},
      {"peak_vram_gib", metrics.on_host ? Json(0.0) : Json()},
      {"compiled", false},
      {"blocked_control_token_ids", std::vector(metrics.blocked.begin(), metrics.blocked.end())},
      {"note", "Generation uses an incremental cache, so each token is computed once."},
  });
  print_report("\n" + report.dump(Json::kIndented));
}

}  // namespace telquel::cli
