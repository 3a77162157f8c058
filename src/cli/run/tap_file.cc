#include "cli/run/tap_file.h"

#include "cli/ledger.h"
#include "verify/recorder.h"

namespace telquel::cli {

void TapFile::declare(Flags& flags) {
  flags.text("--taps", "FILE", path_, "Write the ids, activations and logits as a .safetensors trace");
  flags.repeated("--tap", "GLOB", "Only these activations, as in '*.layers.#' or '*.3.*'; may be repeated",
                 [this](const std::string& pattern) { patterns_.push_back(pattern); });
}

ModelOptions TapFile::with_taps(ModelOptions options) const {
  options.taps = patterns_.empty() ? std::vector<std::string>{"*"} : patterns_;
  // Silence this extra load's log, since the main run prints the same messages.
  options.reporter.log = {};
  return options;
}

void TapFile::check(const std::string& model, const ModelOptions& options) const {
  if (!path_ && !patterns_.empty()) throw UsageError("--tap needs --taps");
  if (!path_) return;
  if (path_->empty()) throw UsageError("--taps needs a file");
  if (options.cluster != nullptr) throw UsageError("--taps cannot be used on several ranks");
  claim_output(*path_);
  require_stable_inputs();
  OutputFile(*path_).seek(0);
  ModelOptions tapped = with_taps(options);
  tapped.batch_size = 1;
  const Runtime knows_the_names(model, tapped, Need::kHeaders);
}

void TapFile::write(const std::string& model, const ModelOptions& options,
                    const verify::Sequence& sequence) const {
  if (path_) verify::write_trace(model, with_taps(options), sequence, *path_);
}

}  // namespace telquel::cli
