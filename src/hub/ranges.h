#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "hub/http.h"

namespace telquel::hub {

using ByteSink = std::function<void(std::string_view)>;

// Makes one attempt to download `range` of a file of `size` bytes. The bytes received go to `sink`, and
// range.begin advances past them.
HttpResponse read_range(HttpClient& http, const HttpRequest& request, int64_t size, ByteRange& range,
                        const ByteSink& sink);

// Where the ranges of a file come from.
struct RangeSource {
  HubSettings settings;
  std::string url;         // the file's URL on the hub
  std::string redirected;  // the URL that the hub last redirected `url` to
  int64_t size = 0;
};

// Fetches `range` in pieces, over several connections, and passes the bytes to `sink` in order. Pieces that
// arrive early wait in memory. What `sink` has written is therefore always a prefix of the file, from which a
// later run or huggingface_hub can resume. If the first attempt at a piece fails, its remainder goes to
// `retry`, which must pass the bytes to `sink` or throw. Both are called only on the calling thread.
void read_in_parallel(const RangeSource& source, ByteRange range, const ByteSink& sink,
                      const std::function<void(ByteRange)>& retry);

}  // namespace telquel::hub
