#pragma once

#include "base/os/file.h"

// These functions classify a file by its name, its location or its first bytes, so that an output never
// overwrites a model's file. python/telquel/reference/_outputs.py has the same rules.

namespace telquel::cli {

// Whether the file has a name that model loading looks for, such as config.json or tokenizer.model.
bool has_model_name(const Path& path);

// The part of a hub cache that the path lies in: "blobs", "snapshots", "refs" or "trees". Otherwise empty.
std::string hub_cache_part(const Path& path);

enum class FileKind {
  kNone,  // the path does not exist, or is not a regular file
  kEmpty,
  kOutput,  // an oracle file, a trace, a dump, a report or a saved chat
  kWeights,
  kOther,
};
FileKind kind_of(const Path& path);

}  // namespace telquel::cli
