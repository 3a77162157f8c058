#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "telquel/types.h"

namespace telquel {

class Cluster;

enum class Precision {
  kAuto,  // stored weights and f32 sums; matrix inputs and the cache may be 16-bit unless the checkpoint is
          // F32
  kF32,   // all arithmetic and the cache are f32
  kInt8,  // as kAuto, but the inputs of integer and FP4 matrices are 8-bit integers with a scale per block
};

// A step also checks a guess at the tokens that follow, a *draft*, and keeps those that were right. This
// changes the speed, and never a reply.
struct SpeculationOptions {
  bool enabled = true;
  int tokens = 0;  // the length of every draft, where there is one; 0: as long as measurably pays
  // A smaller model with the same vocabulary. Without one, drafts repeat the prompt and the reply.
  std::string draft_model;
};

struct ModelOptions {
  // A list such as "vulkan:0,vulkan:1,cpu", which share the layers in that order. "auto" is every discrete
  // GPU and then the CPU, and "reference" is the slow and plain back end.
  std::string devices = "auto";
  std::vector<int64_t> split;   // the layers of each device; empty: by their free memory
  bool experts_on_cpu = false;  // wherever the rest of their layers are
  // Multiplies prompts on a GPU's matrix units. That is faster, but a token's bits then depend on its batch.
  bool cooperative_matrices = false;
  std::string isa = "auto";  // or "avx512", "avx2", "neon", "portable"
  Precision precision = Precision::kAuto;
  // Rounds the inputs of FP8 matrices to FP8, as the checkpoint was calibrated. Less exact, and no faster.
  bool fp8_activations = false;
  // Applies the roundings that the model's makers apply at inference.
  bool published_rounding = false;
  // The most bytes of routed experts that are kept in memory between steps.
  std::optional<std::int64_t> expert_memory_bytes;
  // The most bytes of attention state, for running generations and the prefix cache together. They are taken
  // as they fill, and never beyond what memory can spare, so INT64_MAX asks for all of that. A context of 0
  // shrinks to fit; any other gets the room that it needs. If this is not set, there is room for `parallel`
  // contexts, and the prefix cache keeps about as much as has ever been in use at once.
  std::optional<std::int64_t> cache_bytes;
  std::optional<int64_t> layers;  // for debugging: run only this many
  int threads = 0;                // 0: one per physical core, within the affinity mask and the cgroup quota
  int batch_size = 512;           // tokens per step
  int64_t context = 0;            // 0: the model's own, or as much of it as memory holds
  int parallel = 8;               // generations that advance together; more wait their turn
  std::string tokenizer;          // a file, folder or hub name, instead of the model's own
  std::string architecture;       // a description, instead of the architecture.json beside the weights
  std::string chat_template;      // a Jinja file, instead of the model's own chat format
  // Replace values of config.json and generation_config.json: a dotted key, and JSON or plain text.
  std::vector<std::pair<std::string, std::string>> overrides;
  // Names of activations to report. * stands for any text, # for a number, and | separates alternatives.
  std::vector<std::string> taps;
  SpeculationOptions speculation;
  Reporter reporter;
  Cluster* cluster = nullptr;  // for the telquel command alone, under mpirun
  // Runs a model that is known to give wrong results, such as one with left-over tensors. Each refusal
  // becomes a warning.
  bool force = false;
};

// What is not set comes from the model's generation_config.json, whose other masks, biases and
// filters apply too. These apply in this order.
struct SamplingOptions {
  std::optional<double> repetition_penalty;  // on every token so far, the prompt's too; 1 is off
  double presence_penalty = 0;               // taken from the logit of each token that the reply holds
  double frequency_penalty = 0;              // the same, for each time that it does
  std::vector<std::pair<TokenId, double>> logit_bias;  // added to a token's logit; -infinity bans it
  std::optional<double> temperature;                   // below 1e-5 is greedy
  std::optional<int64_t> top_k;                        // 0 is off
  std::optional<double> top_p;                         // 1 is off
  std::optional<double> min_p;                         // 0 is off
  std::optional<uint64_t> seed;                        // a fresh one if not set
  int64_t repetition_window = -1;  // the latest tokens that the repetition penalty looks at; -1 is all
};

// The times are those of the whole step, which other generations may share.
struct StepReport {
  struct Layer {
    double seconds = 0;
    double attention_seconds = 0;  // without the projections
  };
  int64_t first_position;
  int64_t tokens;  // with those of a draft, right or wrong
  std::vector<Layer> layers;
};

struct GenerateOptions {
  // The limit in the model's generation_config.json, or without one default_max_tokens.
  static constexpr int64_t kModelsLimit = INT64_MIN;

  int64_t max_tokens = kModelsLimit;  // 0 only reads the prompt
  SamplingOptions sampling;
  // The text ends before the first of these. In a chat they apply to the content, and not to the reasoning or
  // to a tool call. One that spells a control token, such as <|im_start|>, applies anywhere.
  std::vector<std::string> stop;
  bool ignore_eos = false;
  std::string json_schema;  // unless it is empty, the reply is JSON that satisfies it
  // Skips the start of the prompt if the prefix cache holds it, and leaves its own work there. The result is
  // the same.
  bool reuse_prefix = true;

  // If set, each Token has its Logprobs, with this many alternatives, from 0 to 100.
  std::optional<int> logprobs;
  // Fills Generation::prompt_logprobs(), with as many alternatives. The whole prompt is then computed.
  bool prompt_logprobs = false;

  // If set, these are the reply instead of sampled tokens, and logits follow every one, the last too.
  std::optional<std::vector<TokenId>> forced;

  // The callbacks run inside Generation::next() of any generation of the model, and must not call into
  // the model. Their spans last for the call. An exception ends this generation and comes out of its next().

  // The scores of the token after `position`, from the prompt's last position on.
  std::function<void(int64_t position, std::span<const float> logits)> on_logits;
  bool all_prompt_logits = false;  // from its first position instead
  std::function<void(const StepReport& step)> on_step;
  // Asked after each step, even while it waits its turn. Returning true ends the generation as cancelled.
  std::function<bool()> should_stop;
  // Each of ModelOptions::taps, at each position.
  std::function<void(std::string_view name, int64_t position, std::span<const float> values)> on_tap;

  int64_t default_max_tokens = 256;  // see kModelsLimit

  // Each ends the reply as an end-of-text token does, even with ignore_eos, and has no text.
  std::vector<TokenId> stop_token_ids;
  bool skip_special_tokens = true;  // if false, control tokens are spelt out in the text
};

}  // namespace telquel
