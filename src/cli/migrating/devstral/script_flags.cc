#include "cli/migrating/devstral/script_flags.h"

#include <algorithm>

#include "runtime/devices.h"

namespace telquel::cli {

void ScriptFlags::declare(Flags& flags) {
  flags.section("Accepted for older scripts");
  flags.text("--weights", "DIR", weights_, "The same as MODEL");
  flags.integer("--stop-layer", last_layer_, 0, INT32_MAX,
                "The same as --layers, by the number of the last layer");
  flags.flag("--jit,--flash-attn,--awq,--fp8-disable", ignored_, "No effect");
  flags.flag("--single-gpu", single_gpu_, "Use only the first of the devices that auto would");
}

std::string ScriptFlags::choose_model(const std::string& positional) const {
  if (!positional.empty() && !weights_.empty()) throw UsageError("give MODEL or --weights, not both");
  return positional.empty() ? weights_ : positional;
}

void ScriptFlags::apply(ModelOptions& options) const {
  if (last_layer_) options.layers = std::min(options.layers.value_or(INT64_MAX), *last_layer_ + 1);
  if (single_gpu_ && options.devices == "auto") options.devices = resolve_devices("auto")[0];
}

}  // namespace telquel::cli
