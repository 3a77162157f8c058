#include "models/architectures.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/optional_file.h"
#include "models/described/model.h"
#include "models/described/tensor_names.h"

namespace telquel {
namespace {

struct Architecture {
  std::string_view model_type;
  void (*build)(const Graph&, const Config&);
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {"deepseek_v4", deepseek_v4},
    {"gpt2", gpt2},
    {"lfm2", lfm2},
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

[[noreturn]] void refuse_unknown(const Checkpoint& checkpoint, const Reporter& reporter) {
  constexpr size_t kMostLines = 100;
  const std::vector<std::string> lines = described::list_by_layer_pattern(checkpoint);
  log_warning(reporter, fmt::format("the tensors of {} are:", checkpoint.path().string()));
  for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) log_warning(reporter, "  " + lines[i]);
  if (lines.size() > kMostLines)
    log_warning(reporter, fmt::format("  and {} more kinds", lines.size() - kMostLines));

  const Config& config = checkpoint.config();
  std::string problem = config.where("model_type");
  if (!checkpoint.model_type().empty()) {
    problem += fmt::format(" is {}, an unknown architecture", quote(checkpoint.model_type()));
  } else {
    problem += config.is_bare() ? " is not known without a config.json, so add --set model_type=NAME"
                                : " is missing";
  }
  if (config.has("architecture"))
    problem += fmt::format(" (\"architecture\" is {})", quote(config.spelling("architecture")));
  std::string known;
  for (const Architecture& architecture : kArchitectures)
    known += fmt::format("{}{}", known.empty() ? "" : ", ", architecture.model_type);
  fail(ErrorCode::kUnsupported,
       "{}; the built-in ones are {}, and any other needs an {}: see docs/custom-architectures.md", problem,
       known, described::kFileName);
}

}  // namespace

std::string architecture_name(const Checkpoint& checkpoint) {
  const std::string model_type = checkpoint.model_type();
  return model_type.empty() ? "described" : model_type;
}

Program build_program(Checkpoint& checkpoint, const BuildOptions& options, const Reporter& reporter) {
  const Path own = checkpoint.folder() / described::kFileName;
  if (!options.description.empty() || (!checkpoint.folder().empty() && is_provided(own))) {
    const Path& description = options.description.empty() ? own : options.description;
    log_info(reporter, fmt::format("the architecture is as {} describes it", description.string()));
    return described::build(checkpoint, description);
  }

  const std::string model_type = checkpoint.model_type();
  if (model_type == "deepseek_v41") {
    fail(ErrorCode::kUnsupported,
         "{} is {}, which is not supported: DeepSeek V4.1 is another architecture than V4",
         checkpoint.config().where("model_type"), quote(model_type));
  }
  const auto* architecture = std::ranges::find(kArchitectures, model_type, &Architecture::model_type);
  if (architecture == kArchitectures.end()) refuse_unknown(checkpoint, reporter);
  Program program;
  architecture->build(Graph(checkpoint, program, options), checkpoint.config());
  return program;
}

}  // namespace telquel
