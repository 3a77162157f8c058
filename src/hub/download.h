#pragma once

#include <string>

#include "base/os/temporary_folder.h"
#include "hub/cache.h"
#include "hub/client.h"
#include "hub/selection.h"

namespace telquel::hub {

// Brings the files of one commit onto the disk.
struct Downloader {
  Client& client;
  const Cache& cache;
  std::string commit;
  const Reporter& reporter;

  // Puts the files that it lacks into the commit's snapshot, each checked against its size and hash.
  void fetch(const Files& files) const;

  // Fills `folder` with stand-ins: a link for each file that is cached, and for each other one, which must be
  // safetensors, a sparse file of the true size that holds only the header. Returns the folder within that
  // holds them. It is named as the snapshot is, since that name tells the loader whether an adapter is for
  // this model.
  Path fetch_headers(const Files& files, TemporaryFolder& folder) const;
};

}  // namespace telquel::hub
