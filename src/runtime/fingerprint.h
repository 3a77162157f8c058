#pragma once

#include <string>
#include <vector>

#include "cache/page_files.h"
#include "checkpoint/checkpoint.h"
#include "runtime/deployment.h"
#include "telquel/options.h"

namespace telquel {

// Returns a hash of everything besides the tokens that decides the bits of a cache page: the build, the
// model's files, the options and the devices. `inputs` has the names and contents of the files that were read
// to build the program (see InputRecord). Hashing the weights would take minutes, so their files' identities
// and a few samples stand in.
//
// The number of threads, the batch size and the context are left out, since they change no bit.
PageKey fingerprint_of(std::vector<std::string> inputs, const Checkpoint& checkpoint,
                       const ModelOptions& options, const Deployment& deployment);

}  // namespace telquel
