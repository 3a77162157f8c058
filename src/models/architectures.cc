#include "models/architectures.h"

#include <array>

#include "base/error.h"
#include "checkpoint/weights.h"

namespace telquel {
namespace {

struct Architecture {
  std::string_view model_type;
  void (*build)(const Graph&, const Config&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"gpt2", gpt2},
    {"llama", llama},
    {"mistral", llama},
    {"nanogpt", gpt2},
    {"qwen2", llama},
    {"qwen3", llama},
});

}  // namespace

Program build_program(Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  const std::string model_type = config.text("model_type");
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == model_type) {
      check_quantization(config);
      Program program;
      architecture.build(Graph(checkpoint, program), config);
      return program;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.model_type);
  }
  fail(ErrorCode::kUnsupported, "{} is {}, an unknown architecture; the supported ones are {}",
       config.where("model_type"), quote(model_type), known);
}

}  // namespace telquel
