#pragma once

#include <set>
#include <string>
#include <string_view>

#include "hub/locate.h"
#include "telquel/options.h"

namespace telquel {

// locate_model(), for a model that is going to be opened with `options`. If its config shows that it could
// not be, it is refused before any weights are downloaded.
ModelLocation fetch_model(std::string_view name, Need need, const ModelOptions& options,
                          const std::set<std::string>& shards = {});

}  // namespace telquel
