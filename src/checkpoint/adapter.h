#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"

namespace telquel {

// A LoRA adapter, as peft saves it. Each module that it adapts computes W x + scale * B A x.
struct Adapter {
  Path weights;
  double alpha = 8;
  std::optional<int64_t> rank;  // the rank of every module; unset if the ranks vary
  bool rank_stabilised = false;

  // The config's target_modules and exclude_modules. Each is unset if the config gives a regular expression
  // instead of a list.
  std::optional<std::vector<std::string>> targets, excluded;
  std::vector<int64_t> layers;  // the adapted layers; empty means all of them

  double scale(int64_t module_rank) const;
  // Whether peft would adapt the module, or nullopt if the lists above do not decide it.
  std::optional<bool> selects(std::string_view module) const;
  // Returns the error message for a mismatch between the adapter's config and its weights. `stored` is true
  // if the module has tensors although the config does not select it, and false in the opposite case.
  std::string disagreement(std::string_view module, bool stored) const;
};

// Finds a LoRA adapter beside the weights in `folder`, which transformers would apply automatically. If there
// is one that cannot be applied in the same way, returns nullopt and adds the reason to `doubts` (see
// Checkpoint::doubt). `config` is the model's own, and is read only for the override `--set adapter=...`.
std::optional<Adapter> find_adapter(const Path& folder, const Config& config,
                                    std::vector<std::string>& doubts);

// Call this for a folder with no weights. It throws a specific error if the folder holds a LoRA adapter.
void refuse_lone_adapter(const Path& folder);

// The name suffixes of a module's LoRA matrices A and B in a Checkpoint. They differ from peft's lora_A and
// lora_B on purpose. Tensors with peft's names inside the model's own weights have no known alpha, so they
// must be reported as unexpected instead of being applied.
inline constexpr std::string_view kAdapterDown = ".adapter_A";
inline constexpr std::string_view kAdapterUp = ".adapter_B";

// Converts the name of a tensor in the adapter's file to its name in a Checkpoint. Any tensor other than A
// and B gets a name that no model uses, so it is reported as unexpected.
std::string adapter_tensor_name(std::string_view stored);

}  // namespace telquel
