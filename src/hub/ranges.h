#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "hub/http.h"

namespace telquel::hub {

using ByteSink = std::function<void(std::string_view)>;

// One attempt at `range` of a file of `size` bytes. The new bytes go to `sink`, and range.begin moves past
// them.
HttpResponse read_range(HttpClient& http, const HttpRequest& request, int64_t size, ByteRange& range,
                        const ByteSink& sink);

// Where the ranges of a file come from.
struct RangeSource {
  HubSettings settings;
  std::string url;         // on the hub
  std::string redirected;  // where the hub last sent a request for `url`
  int64_t size = 0;
};

// Fetches `range` in pieces, over several connections, and passes the bytes to `sink` in order. Pieces that
// arrive early wait in memory, so whatever `sink` has written is always a prefix of the file, which any later
// run, or Python, can resume. A piece whose first attempt fails is left to `retry`, which must pass its bytes
// to `sink` or throw. Both are called on this thread alone.
void read_in_parallel(const RangeSource& source, ByteRange range, const ByteSink& sink,
                      const std::function<void(ByteRange)>& retry);

}  // namespace telquel::hub
