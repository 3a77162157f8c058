#pragma once

#include <set>

#include "checkpoint/checkpoint.h"
#include "telquel/options.h"
#include "verify/comparison.h"

namespace telquel::verify {

// What a verification learns of a model apart from its numbers: the warnings of loading it, and whether its
// cached files are the hub's. One lasts through all the times that the model is opened.
class Audit {
 public:
  explicit Audit(ModelOptions options);
  Audit(const Audit&) = delete;
  Audit& operator=(const Audit&) = delete;

  // The options to open the model with. Their reporter notes each warning, and passes a message on only once.
  const ModelOptions& options() const { return options_; }

  // Throws for a file that differs from the hub's, unless the options force it. Only the first call hashes.
  void check_hashes(const Checkpoint& checkpoint);

  void add_to(Comparison& comparison) const;

 private:
  ModelOptions options_;
  std::set<std::string, std::less<>> logged_;
  std::vector<std::string> warnings_;
  bool hashed_ = false;
  bool is_cached_ = false;
  std::vector<std::string> intact_;
  std::vector<std::string> without_hash_;
};

}  // namespace telquel::verify
