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
  std::optional<int64_t> rank;  // of every module, unless their ranks vary
  bool rank_stabilised = false;

  // The modules that its config selects. A list is unset where the config has a regular expression instead.
  std::optional<std::vector<std::string>> targets, excluded;
  std::vector<int64_t> layers;  // empty for all

  double scale(int64_t module_rank) const;
  // Whether peft would adapt the module, if the lists tell.
  std::optional<bool> selects(std::string_view module) const;
  // The doubt about a module whose tensors are `stored` though it is not selected, or the reverse.
  std::string disagreement(std::string_view module, bool stored) const;
};

// The adapter that lies beside the weights in `folder`, which transformers applies unasked. If there is one
// that cannot be applied as transformers would, this returns nothing and adds the reason to `doubts`.
// `config` is the model's, for the override `adapter`.
std::optional<Adapter> find_adapter(const Path& folder, const Config& config,
                                    std::vector<std::string>& doubts);

// For a folder with no weights: throws if it holds an adapter alone.
void refuse_lone_adapter(const Path& folder);

// A module's A and B take these suffixes in a Checkpoint. They differ from peft's own, so that the tensors
// of an adapter that was saved within the weights, without its alpha, stay left over.
inline constexpr std::string_view kAdapterDown = ".adapter_A";
inline constexpr std::string_view kAdapterUp = ".adapter_B";

// The name in a Checkpoint of a tensor of the adapter's file. No model takes any but A and B.
std::string adapter_tensor_name(std::string_view stored);

}  // namespace telquel
