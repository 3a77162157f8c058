#pragma once

#include <map>
#include <string>

#include "checkpoint/remote_weights.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/selection.h"

namespace telquel::hub {

// Downloads the files of one commit.
struct Downloader {
  Client& client;
  const Cache& cache;
  std::string commit;
  const Reporter& reporter;

  // Downloads those of `files` that the commit's snapshot lacks, and checks each against its size and hash.
  void fetch(const Files& files) const;

  // For each safetensors or GGUF file in `files` that is not in the cached snapshot, downloads only its
  // header.
  std::map<std::string, RemoteWeights::Header> fetch_headers(const Files& files) const;
};

}  // namespace telquel::hub
