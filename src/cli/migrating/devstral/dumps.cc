#include "cli/migrating/devstral/dumps.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/glob.h"
#include "base/utf8.h"
#include "cli/ledger.h"
#include "cli/migrating/devstral/numpy.h"
#include "cli/terminal.h"
#include "runtime/runtime.h"
#include "verify/distribution.h"

namespace telquel::cli {
namespace {

// Glob patterns of activation names. The alternatives are what different architectures call the same thing.
constexpr std::string_view kEmbedding = "model.embed_tokens|transformer.drop";
constexpr std::string_view kEmbeddingAndLayers = "model.embed_tokens|transformer.drop|*.#";

void require_together(std::string_view flag, bool given, std::string_view other, bool other_given) {
  if (given && !other_given) throw UsageError(fmt::format("{} needs {}", flag, other));
}

void check_layer(std::string_view flag, std::optional<int64_t> layer, int64_t layers) {
  if (layer.value_or(0) < layers) return;
  fail(ErrorCode::kInvalidArgument, "{} is {}, but only layers 0 to {} are run", flag, *layer, layers - 1);
}

}  // namespace

void Dumps::declare(Flags& flags) {
  flags.integer("--topk", top_k_, 0, INT32_MAX, "Print the best N logits after the prompt");
  flags.text("--dump-logits", "FILE", logits_path_, "Write the logits after the prompt as .npy");
  flags.flag("--dump-layer-stats", statistics_wanted_,
             "Print the mean, spread and range of each layer's output");
  flags.integer("--dump-layer", layer_, 0, INT32_MAX, "Write this layer's output for the prompt...");
  flags.text("--dump-layer-path", "FILE", layer_path_, "...as this .npy file");
  flags.choice("--dump-stage", stage_, {"attn", "post_attn", "ffn", "post_ffn"},
               "Where in the layer (post_ffn)");
  flags.integer("--dump-qkv", qkv_layer_, 0, INT32_MAX, "Write this layer's q, k and v before RoPE...");
  flags.text("--dump-qkv-path", "FILE", qkv_path_, "...as this .npz file");
}

std::string Dumps::layer_pattern() const {
  const int64_t layer = layer_.value_or(0);
  if (stage_ == "attn")
    return fmt::format(
        "*.{0}.self_attn.o_proj|*.{0}.self_attn.o_b_proj|*.{0}.self_attn.out_proj|*.{0}.attn.c_proj", layer);
  if (stage_ == "post_attn") return fmt::format("*.{}.post_attention", layer);
  if (stage_ == "ffn")
    return fmt::format("*.{0}.mlp.down_proj|*.{0}.mlp|*.{0}.mlp.c_proj|*.{0}.feed_forward.w2", layer);
  return fmt::format("*.{}", layer);
}

std::string Dumps::qkv_pattern(std::string_view role) const {
  return fmt::format("*.{0}.self_attn.{1}_proj|*.{0}.attn.{2}", qkv_layer_.value_or(0), role[0], role);
}

void Dumps::request_taps(ModelOptions& options) const {
  require_together("--dump-layer", layer_.has_value(), "--dump-layer-path", !layer_path_.empty());
  require_together("--dump-layer-path", !layer_path_.empty(), "--dump-layer", layer_.has_value());
  require_together("--dump-stage", !stage_.empty(), "--dump-layer", layer_.has_value());
  require_together("--dump-qkv", qkv_layer_.has_value(), "--dump-qkv-path", !qkv_path_.empty());
  require_together("--dump-qkv-path", !qkv_path_.empty(), "--dump-qkv", qkv_layer_.has_value());
  // A pattern that matches no activation is an error when the model loads. Each one therefore also matches
  // layer 0, so that check_layers() can give a clearer message for a layer that is out of range.
  const auto tap = [&](const std::string& pattern) { options.taps.push_back(pattern + "|*.0"); };
  if (statistics_wanted_) options.taps.emplace_back(kEmbeddingAndLayers);
  if (layer_) tap(layer_pattern());
  for (const std::string_view role : {"query", "key", "value"}) {
    if (qkv_layer_) tap(qkv_pattern(role));
  }
}

// Checks now that each output file can be created, so that a bad path does not fail only after a long
// prefill.
void Dumps::check_paths() const {
  for (const auto& [path, extension] :
       {std::pair{logits_path_, ".npy"}, {layer_path_, ".npy"}, {qkv_path_, ".npz"}}) {
    if (path.empty()) continue;
    claim_output(with_extension(path, extension));
    const OutputFile abandoned(with_extension(path, extension));
  }
}

void Dumps::require_taps(bool has_stage, bool has_qkv) const {
  if (layer_ && !has_stage) fail(ErrorCode::kUnsupported, "--dump-stage: this model has no such stage");
  if (qkv_layer_ && !has_qkv)
    fail(ErrorCode::kUnsupported,
         "--dump-qkv: this model has no separate q, k and v under the usual names; use --taps");
}

void Dumps::check_taps(const std::string& model, ModelOptions options) const {
  if ((!layer_ && !qkv_layer_) || options.cluster != nullptr) return;
  // Silence this extra load's log, since the main run prints the same messages.
  options.reporter.log = {};
  const Runtime runtime(model, options, Need::kHeaders);
  const Program& program = runtime.program();
  check_layers(program.layers());
  const auto has = [&](const std::string& pattern) {
    return std::ranges::any_of(runtime.taps(),
                               [&](ValueId tap) { return matches_glob(pattern, program.values[tap].name); });
  };
  require_taps(has(layer_pattern()),
               has(qkv_pattern("query")) && has(qkv_pattern("key")) && has(qkv_pattern("value")));
}

void Dumps::check_layers(int64_t layers) const {
  check_layer("--dump-layer", layer_, layers);
  check_layer("--dump-qkv", qkv_layer_, layers);
}

void Dumps::add(std::string_view name, std::span<const float> values) {
  const auto append_to = [&](std::vector<float>& all) {
    all.insert(all.end(), values.begin(), values.end());
  };
  if (layer_ && matches_glob(layer_pattern(), name)) {
    if (!layer_name_.empty() && layer_name_ != name)
      fail(ErrorCode::kUnsupported, "--dump-layer could mean {} or {}; use --taps", quote(layer_name_),
           quote(name));
    layer_name_ = name;
    append_to(layer_values_);
  }
  for (const std::string_view role : {"query", "key", "value"}) {
    if (qkv_layer_ && matches_glob(qkv_pattern(role), name)) append_to(qkv_values_[{role[0]}]);
  }
  if (!statistics_wanted_ || !matches_glob(kEmbeddingAndLayers, name)) return;
  auto s = std::ranges::find(statistics_, name, &Statistics::name);
  if (s == statistics_.end())
    s = statistics_.insert(s, {.name = std::string(name), .least = values[0], .most = values[0]});
  for (const float value : values) {
    ++s->count;
    s->sum += value;
    s->squares += double{value} * value;
    s->least = std::min(s->least, value);
    s->most = std::max(s->most, value);
  }
}

void Dumps::print_statistics(int64_t prompt_size) const {
  for (size_t i = 0; i < statistics_.size(); ++i) {
    const Statistics& s = statistics_[i];
    const double mean = s.sum / static_cast<double>(s.count);
    const double spread = std::sqrt(std::max(s.squares / static_cast<double>(s.count) - mean * mean, 0.0));
    if (matches_glob(kEmbedding, s.name)) {
      print_to(stderr, fmt::format("[DEBUG] Embedding output: shape=(1, {}, {}), mean={:.6e}, std={:.6e}, "
                                   "min={:.3e}, max={:.3e}\n",
                                   prompt_size, s.count / prompt_size, mean, spread, s.least, s.most));
      continue;
    }
    // A model from an architecture.json may name its activations freely, so they are shown by name and not by
    // layer number.
    const std::string label = matches_glob(kEmbedding, statistics_[0].name)
                                  ? fmt::format("Layer {:02}", i - 1)
                                  : escape_controls(s.name);
    print_to(stderr, fmt::format("[DEBUG] {}: mean={:.6f}, std={:.6f}, min={:.3f}, max={:.3f}\n", label, mean,
                                 spread, s.least, s.most));
  }
}

void Dumps::finish(int64_t prompt_size, std::span<const float> logits) const {
  const auto by_position = [&](std::span<const float> values) {
    return to_npy(values, {1, prompt_size, std::ssize(values) / prompt_size});
  };
  print_statistics(prompt_size);
  if (!logits_path_.empty())
    write_file(with_extension(logits_path_, ".npy"), to_npy(logits, {std::ssize(logits)}));
  require_taps(!layer_values_.empty(), qkv_values_.size() == 3);
  if (layer_) write_file(with_extension(layer_path_, ".npy"), by_position(layer_values_));
  if (qkv_layer_) {
    std::map<std::string, std::string> arrays;
    for (const auto& [role, values] : qkv_values_) arrays[role] = by_position(values);
    write_file(with_extension(qkv_path_, ".npz"), to_npz(arrays));
  }
  if (top_k_ == 0) return;
  std::string lines = "[TopK Prefill]\n";
  for (const verify::RankedToken& token : verify::best_tokens(logits, top_k_))
    lines += fmt::format("  {}: {:.6f}\n", token.id, token.logit);
  print_to(stdout, lines);
}

}  // namespace telquel::cli
