#include "checkpoint/adapter.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "base/error.h"
#include "base/os/optional_file.h"
#include "base/os/places.h"
#include "base/parse.h"

namespace telquel {
namespace {

constexpr std::string_view kAdapterConfig = "adapter_config.json";
constexpr std::string_view kLeaveOut = "--set adapter=false runs the weights without it";

// The keys of adapter_config.json that are read below, or that matter only in training. Any other key that is
// set selects one of peft's many variants of LoRA.
constexpr std::string_view kPlainLoraKeys =
    "peft_type r lora_alpha use_rslora rank_pattern init_lora_weights bias "
    "target_modules exclude_modules layers_to_transform layers_pattern fan_in_fan_out "
    "auto_mapping base_model_name_or_path revision task_type inference_mode peft_version lora_dropout "
    "eva_config megatron_core qalora_group_size runtime_config ensure_weight_tying";

// Returns the first key that asks for something other than plain LoRA, or nullopt.
std::optional<std::string> find_variant(const Config& settings) {
  if (settings.text("peft_type", "LORA") != "LORA") return "peft_type";
  if (settings.text("bias", "none") != "none") return "bias";
  // Other initialisations, such as PiSSA's, also change the base weights whenever the adapter is loaded.
  if (settings.has("init_lora_weights") &&
      std::ranges::count(split("true false gaussian eva orthogonal", " "),
                         settings.spelling("init_lora_weights")) == 0) {
    return "init_lora_weights";
  }
  for (const std::string& key : settings.keys()) {
    if (settings.is_set(key) && std::ranges::count(split(kPlainLoraKeys, " "), key) == 0) return key;
  }
  return std::nullopt;
}

// Whether `folder` is a hub snapshot of a repository other than the adapter's base model. In that case
// transformers applies the adapter to the base model. The repository's own weights often have the adapter
// merged in already, and it must not be applied twice.
bool belongs_to_another_repository(const Path& folder, std::string_view base) {
  const Path snapshots = resolve(folder).parent_path();
  if (snapshots.filename() != "snapshots") return false;
  return snapshots.parent_path().filename() != fmt::format("models--{}", fmt::join(split(base, "/"), "--"));
}

// Matches as peft does: a name must equal the module's name, or its last dot-separated parts.
bool lists_module(std::span<const std::string> names, std::string_view module) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return module == name || module.ends_with(fmt::format(".{}", name));
  });
}

bool is_in_layers(std::span<const int64_t> layers, std::string_view module) {
  for (const std::string_view part : split(module, ".")) {
    if (const auto layer = parse_number<int64_t>(part)) return std::ranges::count(layers, *layer) > 0;
  }
  return false;
}

// Returns nullopt if the key holds a regular expression instead of a list.
std::optional<std::vector<std::string>> read_names(const Config& settings, std::string_view key) {
  if (settings.json(key).starts_with('"')) return std::nullopt;
  return settings.texts(key);
}

}  // namespace

double Adapter::scale(int64_t module_rank) const {
  const auto r = static_cast<double>(module_rank);
  return alpha / (rank_stabilised ? std::sqrt(r) : r);
}

std::optional<bool> Adapter::selects(std::string_view module) const {
  if (excluded && lists_module(*excluded, module)) return false;
  if (!targets || targets->empty()) return std::nullopt;
  if (std::ranges::count(*targets, module) > 0) return true;  // an exact name ignores `layers`
  if (!lists_module(*targets, module) || (!layers.empty() && !is_in_layers(layers, module))) return false;
  return excluded ? std::optional(true) : std::nullopt;
}

std::string Adapter::disagreement(std::string_view module, bool stored) const {
  return fmt::format("{} {} tensors for {}, which target_modules in its {} {}; save the adapter again, or {}",
                     weights.string(), stored ? "has" : "lacks the", quote(module), kAdapterConfig,
                     stored ? "does not select" : "selects", kLeaveOut);
}

std::optional<Adapter> find_adapter(const Path& folder, const Config& config,
                                    std::vector<std::string>& doubts) {
  // transformers ignores an adapter's weights if adapter_config.json is absent, so people delete that file
  // after merging the adapter.
  if (!is_provided(folder / kAdapterConfig)) return std::nullopt;
  const bool chosen = config.is_override("adapter");
  if (chosen && !config.flag("adapter")) return std::nullopt;
  Path weights = folder / "adapter_model.safetensors";
  if (!is_provided(weights)) weights = folder / "adapter_model.bin";
  if (!is_provided(weights)) {
    doubts.push_back(
        fmt::format("{} has a LoRA adapter without its adapter_model.safetensors; add that file, or {}",
                    folder.string(), kLeaveOut));
    return std::nullopt;
  }

  const Config settings = Config::from_file(folder / kAdapterConfig);
  if (const std::optional<std::string> key = find_variant(settings)) {
    doubts.push_back(fmt::format(
        "{} is {}, and only plain LoRA is supported; merge the adapter with peft's merge_and_unload(), or {}",
        settings.where(*key), quote(settings.spelling(*key)), kLeaveOut));
    return std::nullopt;
  }
  if (const std::string base = settings.text("base_model_name_or_path", "");
      !chosen && belongs_to_another_repository(folder, base)) {
    doubts.push_back(fmt::format(
        "{} is {}, so the weights beside this LoRA adapter may include it already; if they do, add --set "
        "adapter=false, and otherwise --set adapter=true",
        settings.where("base_model_name_or_path"), quote(base)));
    return std::nullopt;
  }
  Adapter adapter{weights, settings.number("lora_alpha", 8), {}, settings.flag("use_rslora", false)};
  if (!settings.is_set("rank_pattern")) adapter.rank = settings.size("r", 8);
  adapter.targets = read_names(settings, "target_modules");
  adapter.excluded = read_names(settings, "exclude_modules");
  adapter.layers = settings.integers("layers_to_transform");
  return adapter;
}

void refuse_lone_adapter(const Path& folder) {
  if (!is_provided(folder / kAdapterConfig)) return;
  const std::string base = Config::from_file(folder / kAdapterConfig).text("base_model_name_or_path", "");
  fail(ErrorCode::kNotFound,
       "{} holds only a LoRA adapter; put its files beside the weights of its base model{}, or merge it with "
       "peft's merge_and_unload()",
       folder.string(), base.empty() ? "" : ", " + quote(base));
}

std::string adapter_tensor_name(std::string_view stored) {
  constexpr std::string_view kWrapper = "base_model.model.";
  const std::string_view name = stored.substr(stored.starts_with(kWrapper) ? kWrapper.size() : 0);
  for (const auto& [from, to] :
       {std::pair{std::string_view(".lora_A.weight"), kAdapterDown}, {".lora_B.weight", kAdapterUp}}) {
    if (name.ends_with(from)) return fmt::format("{}{}", name.substr(0, name.size() - from.size()), to);
  }
  return fmt::format("{} of the adapter", name);
}

}  // namespace telquel
