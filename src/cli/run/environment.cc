#include "cli/run/environment.h"

#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/glob.h"
#include "base/parse.h"
#include "cli/terminal.h"
#include "runtime/devices.h"

namespace telquel::cli {
namespace {

struct Variable {
  const char* name;
  const char* key;
  std::optional<double> neutral;  // the value that changes nothing
  const char* setting;            // for a switch; otherwise the variable's own value is set
};

constexpr auto kVariables = std::to_array<Variable>({
    {"FORCE_ROPE_THETA", "rope_theta"},
    {"FORCE_RMS_EPS", "rms_norm_eps"},
    {"DISABLE_ROPE_SCALING", "rope_type", 0, "default"},
    {"ROPE_GPTJ_STYLE", "rope_interleaved", 0, "true"},
    {"AWQ_ZERO_ADD", "zero_point_offset", 0},
    {"EMBED_SCALE", "embedding_multiplier", 1},
});

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets variables
  return value != nullptr ? value : "";
}

}  // namespace

void add_environment_overrides(ModelOptions& options) {
  for (const Variable& v : kVariables) {
    const std::string_view text = variable(v.name);
    if (text.empty()) continue;
    const std::optional<double> number = parse_number<double>(text);
    if (!number)
      fail(ErrorCode::kInvalidArgument, "the variable {} is {}, but it must be a number", v.name,
           quote(text));
    if (number == v.neutral) continue;
    const std::string value = v.setting != nullptr ? v.setting : fmt::format("{}", *number);
    report_info(fmt::format("the variable {} acts as --set {}={}", v.name, v.key, value));
    options.overrides.emplace(options.overrides.begin(), v.key, value);
  }
}

// DEVICE is a common name, so a value that says neither CPU nor which GPU is passed over.
void choose_older_devices(ModelOptions& options, bool single_gpu) {
  if (options.devices != "auto") return;
  const std::string_view device = variable("DEVICE");
  if (device == "CPU" || device == "cpu") {
    options.devices = "cpu";
  } else if (single_gpu) {
    options.devices =
        matches_glob("AMD:#|GPU:#|NV:#|CUDA:#", device) ? std::string(device) : resolve_devices("auto")[0];
  }
}

bool environment_asks_for_trace() {
  const std::string_view value = variable("DEVSTRAL_TRACE");
  return !value.empty() && value != "0";
}

}  // namespace telquel::cli
