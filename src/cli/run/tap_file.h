#pragma once

#include "cli/flags.h"
#include "verify/trace.h"

namespace telquel::cli {

// --taps. A trace's layout depends on its length, so it comes from a second pass over the finished sequence,
// which gives the same bits as the first.
class TapFile {
 public:
  void declare(Flags& flags);

  // Before the model loads, so that a mistake costs no time.
  void check(const std::string& model, const ModelOptions& options) const;
  void write(const std::string& model, const ModelOptions& options, const verify::Sequence& sequence) const;

 private:
  ModelOptions with_taps(ModelOptions options) const;

  std::optional<std::string> path_;
  std::vector<std::string> patterns_;
};

}  // namespace telquel::cli
