#pragma once

#include "cli/flags.h"
#include "verify/trace.h"

namespace telquel::cli {

// --taps, which writes the model's activations to a trace file. The file's layout depends on the number of
// tokens, which is known only at the end. So the activations come from a second pass over the finished
// sequence, which gives the same bits as the first.
class TapFile {
 public:
  void declare(Flags& flags);

  // Checks the path and the patterns before the model loads, so that a mistake costs no time.
  void check(const std::string& model, const ModelOptions& options) const;
  void write(const std::string& model, const ModelOptions& options, const verify::Sequence& sequence) const;

 private:
  ModelOptions with_taps(ModelOptions options) const;

  std::optional<std::string> path_;
  std::vector<std::string> patterns_;
};

}  // namespace telquel::cli
