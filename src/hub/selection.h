#pragma once

#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "hub/listing.h"

namespace telquel::hub {

using Files = std::vector<RemoteFile>;

// The config, the tokenizer and the chat format.
Files select_small_files(const Listing& listing);

// The files in a local folder that a model could be read from, with names and sizes but no hashes.
Listing list_model_folder(const Path& folder);

bool has_config(const Listing& listing);
bool has_vocabulary(const Listing& listing);
bool has_weights(const Listing& listing);

// A repository may hold its weights twice, as transformers and as Mistral name them. This is one set.
struct WeightSet {
  Files small_files;  // its index and its own config, where it has them
  RemoteFile entry;   // the weights, their index, or the first of several numbered shards
  Files adapter;      // the weights of a PEFT adapter that lies beside them, if there is one

  // PyTorch's files, which describe their tensors all through and so have no header to fetch alone.
  bool is_pickled() const { return entry.name.find(".safetensors") == std::string::npos; }

  // The weights files. `snapshot` must hold the small files. Throws kBadFile for an index that names
  // anything but a file of its own kind in the listing, and for a gap in numbered shards.
  Files shards(const Listing& listing, const Path& snapshot) const;
};

// The set that is read through `entry`.
WeightSet weights_from(const Listing& listing, const RemoteFile& entry);

// Throws kUnsupported if there are no weights that can be read.
WeightSet select_weights(const Listing& listing, std::string_view repository);

}  // namespace telquel::hub
