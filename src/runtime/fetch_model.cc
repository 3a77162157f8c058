#include "runtime/fetch_model.h"

#include "models/architectures.h"

namespace telquel {

ModelLocation fetch_model(std::string_view name, Need need, const ModelOptions& options,
                          const std::set<std::string>& shards) {
  FetchOptions how{.shards = shards, .force = options.force};
  // With --force, skip the check when no weights are needed. Headers are small, and `inspect --force` needs
  // them to list the tensors of an unknown architecture.
  if (need == Need::kEverything || !options.force)
    how.check = [&](const Path& folder) { check_supported(folder, options); };
  how.check_gguf = [&](const ModelLocation& headers) {
    Checkpoint::open(headers.path, {}, options.overrides, headers.remote);
  };
  return locate_model(name, need, HubSettings::from_environment(), options.reporter, how);
}

}  // namespace telquel
