#include "cli/command.h"

#include "base/error.h"
#include "cli/terminal.h"

namespace telquel::cli {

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
  flags.choice("--devices", options.devices, {"cpu", "reference"},
               "reference is slow, plain and exact (cpu)");
  flags.choice("--isa", options.isa, {"auto", "avx512", "avx2", "portable"}, "The CPU kernels to use (auto)");
  flags.value("--precision", "auto|f32", "auto may keep matrix inputs and the cache in 16 bits (auto)",
              [&options](const std::string& name) {
                if (name != "auto" && name != "f32")
                  throw UsageError(fmt::format("--precision must be auto or f32, not {}", quote(name)));
                options.precision = name == "f32" ? Precision::kF32 : Precision::kAuto;
              });
  flags.text("--tokenizer", "PATH", options.tokenizer,
             "A file, folder or hub name, instead of the model's own");
  flags.repeated("--set", "KEY=VALUE", "Override the config, as in rope_theta=1e6 or eos_token_id=[2,7]",
                 [&options](const std::string& setting) {
                   const size_t equals = setting.find('=');
                   if (equals == 0 || equals == std::string::npos)
                     throw UsageError(fmt::format("--set needs KEY=VALUE, not {}", quote(setting)));
                   options.overrides.emplace_back(setting.substr(0, equals), setting.substr(equals + 1));
                 });
}

}  // namespace telquel::cli
