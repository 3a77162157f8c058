#pragma once

#include <string>

#include "base/os/temporary_folder.h"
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

  // Builds a placeholder snapshot in `folder`, and returns its path. A cached file becomes a link. Any other
  // file must be safetensors, and becomes a sparse file of the true size that holds only the header. The path
  // ends like the real snapshot's, because the loader uses the repository's name in it to decide whether a
  // LoRA adapter belongs to this model.
  Path fetch_headers(const Files& files, TemporaryFolder& folder) const;
};

}  // namespace telquel::hub
