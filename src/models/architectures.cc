#include "models/architectures.h"

#include <array>

#include "base/error.h"

namespace telquel {
namespace {

struct Architecture {
  std::string_view model_type;
  void (*build)(const Graph&, const Config&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"deepseek_v4", deepseek_v4},
    {"gpt2", gpt2},
    {"llama", llama},
    {"ministral", llama},
    {"ministral3", llama},
    {"mistral", llama},
    {"mistral3", llama},
    {"nanogpt", gpt2},
    {"qwen2", llama},
    {"qwen3", llama},
    {"qwen3_moe", llama},
});

}  // namespace

Program build_program(Checkpoint& checkpoint, BuildOptions options) {
  const Config& config = checkpoint.config();
  const std::string model_type = checkpoint.model_type();
  if (model_type.empty()) config.reject("model_type", "the name of an architecture");
  if (model_type == "deepseek_v41") {
    fail(ErrorCode::kUnsupported,
         "{} is {}, which is not supported: DeepSeek V4.1 is another architecture than V4",
         config.where("model_type"), quote(model_type));
  }
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == model_type) {
      Program program;
      architecture.build(Graph(checkpoint, program, options), config);
      return program;
    }
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.model_type);
  }
  fail(ErrorCode::kUnsupported, "{} is {}, an unknown architecture; the supported ones are {}",
       config.where("model_type"), quote(model_type), known);
}

}  // namespace telquel
