#include "cli/command.h"

#include "api/precision_names.h"
#include "base/error.h"
#include "base/input_limits.h"
#include "base/parse.h"
#include "cli/file_arguments.h"
#include "cli/terminal.h"
#include "engine/scheduler.h"

namespace telquel::cli {

Precision parse_precision(std::string_view flag, const std::string& name) {
  if (const std::optional<Precision> precision = find_precision(name)) return *precision;
  throw UsageError(fmt::format("{} must be {}, not {}", flag, kPrecisionNames, quote(name)));
}

void declare_model(Flags& flags, std::string& model) {
  flags.text("MODEL", "", model, "A folder, a weights file, or a hub name such as openai-community/gpt2");
}

void require_model(const std::string& model) {
  if (model.empty()) throw UsageError("MODEL is required: a folder, a weights file or a hub name");
}

void declare_model_options(Flags& flags, ModelOptions& options) {
  options.reporter = terminal_reporter();
  options.parallel = 1;
  flags.section("Model");
  flags.integer("-t,--threads", options.threads, 1, 4096,
                "Default: one per physical core, within the cgroup quota");
  flags.integer("-b,--batch-size", options.batch_size, 1, 1 << 16, "Tokens per step (512)");
  flags.text("--devices", "LIST", options.devices,
             "Of cpu, vulkan:N and reference; auto is discrete GPUs, then the CPU (auto)");
  flags.value("--split", "N,N", "The layers of each device. Default: by their free memory",
              [&options](const std::string& list) {
                options.split.clear();
                for (const std::string_view count : split(list, ", "))
                  options.split.push_back(Flags::parse_integer("--split", count, 0, INT32_MAX));
                if (options.split.empty()) throw UsageError("--split needs a number for each device");
              });
  flags.value("--experts", "cpu|layer", "Where routed experts are kept and computed (with their layer)",
              [&options](const std::string& place) {
                if (place != "cpu" && place != "layer")
                  throw UsageError(fmt::format("--experts must be cpu or layer, not {}", quote(place)));
                options.experts_on_cpu = place == "cpu";
              });
  flags.flag("--cooperative-matrices", options.cooperative_matrices,
             "Use a GPU's matrix units; a token's bits then depend on its batch");
  flags.choice("--isa", options.isa, {"auto", "avx512", "avx2", "neon", "portable"},
               "The CPU kernels to use (auto)");
  flags.value(
      "--precision", "auto|f32|int8",
      "auto may round matrix inputs and the cache to 16 bits, and int8 inputs to 8 (auto)",
      [&options](const std::string& name) { options.precision = parse_precision("--precision", name); });
  flags.flag("--fp8-activations", options.fp8_activations,
             "Round the inputs of FP8 matrices as the checkpoint says");
  flags.flag("--published-rounding", options.published_rounding,
             "Apply the roundings that the model's makers apply at inference");
  flags.value("--expert-memory", "MB", "The most routed experts to keep in memory between steps",
              [&options](const std::string& text) {
                options.expert_memory_bytes =
                    Flags::parse_integer("--expert-memory", text, 0, INT32_MAX) * 1'000'000;
              });
  flags.value(
      "--architecture", "FILE", "A description, instead of the model's architecture.json",
      [&options](const std::string& path) { options.architecture = rereadable(path, kLargestJsonFile); });
  flags.text("--tokenizer", "PATH", options.tokenizer,
             "A file, folder or hub name, instead of the model's own");
  flags.repeated("--set", "KEY=VALUE", "Override the config, as in rope_theta=1e6 or eos_token_id=[2,7]",
                 [&options](const std::string& setting) {
                   const size_t equals = setting.find('=');
                   if (equals == 0 || equals == std::string::npos)
                     throw UsageError(fmt::format("--set needs KEY=VALUE, not {}", quote(setting)));
                   options.overrides.emplace_back(setting.substr(0, equals), setting.substr(equals + 1));
                 });
  flags.flag("--force", options.force, "Run a model that is known to give wrong results");
}

void declare_context(Flags& flags, ModelOptions& options) {
  flags.integer("-c,--context", options.context, 1, INT32_MAX, "Default: the model's, or what memory holds");
}

void declare_chat_template(Flags& flags, std::string& path) {
  flags.text("--chat-template", "FILE", path, "A Jinja template, instead of the model's own format");
}

void declare_parse_special(Flags& flags, bool& parse_special) {
  flags.flag("--parse-special", parse_special,
             "Read control tokens in the text, even if the tokenizer would not");
}

void declare_speculation(Flags& flags, std::optional<SpeculationOptions>& options) {
  const auto given = [&options]() -> SpeculationOptions& { return options ? *options : options.emplace(); };
  flags.section("Speculation (changes the speed, never the text)");
  flags.value(
      "--speculate", "auto|off|N", "Check guessed tokens in each step: as many as pay, none, or N (auto)",
      [given](const std::string& text) {
        given().enabled = text != "off";
        if (text == "auto" || text == "off") return;
        const int64_t tokens = parse_number<int64_t>(text).value_or(0);
        if (tokens < 1 || tokens > kLongestDraft) {
          throw UsageError(fmt::format("--speculate must be auto, off or a number from 1 to {}, not {}",
                                       kLongestDraft, quote(text)));
        }
        given().tokens = static_cast<int>(tokens);
      });
  flags.value("--draft", "MODEL", "A small model with the same vocabulary, to guess what is not a repeat",
              [given](const std::string& name) {
                if (name.empty()) throw UsageError("--draft needs a model");
                given().draft_model = name;
              });
}

std::string describe(const DraftCounts& drafts) {
  return drafts.accepted > 0 ? fmt::format(" ({} from drafts)", drafts.accepted) : "";
}

void declare_generation(Flags& flags, GenerateOptions& options) {
  SamplingOptions& sampling = options.sampling;
  flags.section("Generation (sampling defaults come from generation_config.json)");
  flags.integer(
      "-n,--max-tokens", options.max_tokens, INT32_MIN, INT32_MAX,
      fmt::format("The most tokens to generate (the model's limit, or {})", options.default_max_tokens));
  flags.number("--temperature", sampling.temperature, 0, 1e6, "0 always takes the best token");
  flags.integer("--top-k", sampling.top_k, 0, INT32_MAX, "Sample among the best N; 0 is off");
  flags.number("--top-p", sampling.top_p, 0, 1, "Sample among the best that hold this much probability");
  flags.number("--min-p", sampling.min_p, 0, 1, "Drop tokens less likely than this share of the best");
  flags.number("--repetition-penalty", sampling.repetition_penalty, 1e-3, 1e3, "Above 1 discourages repeats");
  flags.value("--seed", "N", "The same seed gives the same text", [&sampling](const std::string& text) {
    sampling.seed = parse_number<uint64_t>(text);
    if (!sampling.seed)
      throw UsageError(fmt::format("--seed must be a whole number of 0 or more, not {}", quote(text)));
  });
  flags.repeated("--stop", "TEXT", "End before this text; may be repeated",
                 [&options](const std::string& text) {
                   if (text.empty()) throw UsageError("--stop needs some text");
                   options.stop.push_back(text);
                 });
  flags.flag("--ignore-eos", options.ignore_eos, "Go on past the end-of-text token");
}

}  // namespace telquel::cli
