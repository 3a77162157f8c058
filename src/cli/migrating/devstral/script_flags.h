#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cli/flags.h"
#include "telquel/options.h"

namespace telquel::cli {

// Flags that `run` accepts only so that the command lines of devstral_rdna4.py keep working. Each is an alias
// for one of telquel's own flags, or has no effect. See docs/guides/migrating.md.
class ScriptFlags {
 public:
  void declare(Flags& flags);

  // Returns the model given by the positional MODEL or by --weights. Throws UsageError if both are given.
  std::string choose_model(const std::string& positional) const;

  // Applies --stop-layer and --single-gpu. A second call changes nothing.
  void apply(ModelOptions& options) const;

 private:
  std::string weights_;
  std::optional<int64_t> last_layer_;
  bool single_gpu_ = false;
  bool ignored_ = false;
};

}  // namespace telquel::cli
