#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "base/file.h"
#include "checkpoint/hub/settings.h"
#include "telquel/types.h"

namespace telquel {

// Each includes the ones before it.
enum class Need {
  kTokenizer,  // the config and the tokenizer
  kHeaders,    // the names, types and shapes of the weights; their values may read as zeros
  kEverything,
};

struct ModelLocation {
  Path path;
  std::shared_ptr<void> keep_alive;  // owns `path` when that is a temporary folder
};

// A file or folder that exists is returned as it is, except that a training run's folder gives its latest
// checkpoint. Anything else is a hub name, `owner/name` or `name` with an optional `@revision`: what `need`
// asks for is fetched unless it is cached, and the result is the folder that holds it. The `shards` are
// fetched whole even if only headers are needed.
ModelLocation locate_model(std::string_view model, Need need, const HubSettings& settings,
                           const Reporter& reporter, const std::set<std::string>& shards = {});

}  // namespace telquel
