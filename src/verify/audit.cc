#include "verify/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"
#include "hub/integrity.h"

namespace telquel::verify {

Audit::Audit(ModelOptions options) : options_(std::move(options)) {
  options_.reporter.log = [this, log = options_.reporter.log](LogLevel level, std::string_view message) {
    if (!logged_.emplace(message).second) return;
    if (level == LogLevel::kWarning) warnings_.emplace_back(message);
    if (log) log(level, message);
  };
}

void Audit::check_hashes(const Checkpoint& checkpoint) {
  if (std::exchange(hashed_, true)) return;
  std::optional<hub::Integrity> integrity = hub::check_cached_files(checkpoint.path());
  if (!integrity) return;
  for (const hub::Integrity::Difference& file : integrity->differing)
    refuse_unless_forced(options_.force, options_.reporter, ErrorCode::kBadFile, file.message);
  is_cached_ = true;
  intact_ = std::move(integrity->intact);
  without_hash_ = std::move(integrity->unchecked);
}

void Audit::add_to(Comparison& comparison) const {
  comparison.warnings = warnings_;
  comparison.forced = options_.force && !warnings_.empty();  // --force turns refusals into warnings
  comparison.hashed_files = intact_;
  if (!is_cached_) {
    comparison.not_checked.emplace_back(
        "that the files are the published ones: they are not from the hub cache, which has their hashes");
  } else if (!without_hash_.empty()) {
    comparison.not_checked.push_back(fmt::format("that these are the published files, for want of a hash: {}",
                                                 fmt::join(without_hash_, ", ")));
  }
}

}  // namespace telquel::verify
