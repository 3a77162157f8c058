#pragma once

#include <set>

#include "checkpoint/checkpoint.h"
#include "telquel/options.h"
#include "verify/comparison.h"

namespace telquel::verify {

// Collects what a verification learns about a model apart from numerical errors: the warnings from loading
// it, and whether its cached files match the hub's hashes. One Audit covers all the times that the model is
// opened.
class Audit {
 public:
  explicit Audit(ModelOptions options);
  Audit(const Audit&) = delete;
  Audit& operator=(const Audit&) = delete;

  // The options to open the model with. Their reporter records each warning, and logs each message only once.
  const ModelOptions& options() const { return options_; }

  // Throws if a file differs from the hub's, unless `force` is set. Only the first call computes the hashes.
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
