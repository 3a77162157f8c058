#pragma once

#include <string_view>
#include <vector>

#include "base/os/file.h"
#include "hub/listing.h"

namespace telquel::hub {

using Files = std::vector<RemoteFile>;

// Selects the files other than weights that a model needs: the configs, the tokenizer and the chat template.
Files select_small_files(const Listing& listing);

// The files in a local folder that a model could be read from, with names and sizes but no hashes.
Listing list_model_folder(const Path& folder);

bool has_config(const Listing& listing);
bool has_vocabulary(const Listing& listing);
bool has_weights(const Listing& listing);

// One set of weights. A repository may hold two, in transformers' layout and in Mistral's.
struct WeightSet {
  Files small_files;  // the set's shard index and params.json, if it has them
  RemoteFile entry;   // the weights, their index, or the first of several numbered shards
  Files adapter;      // the weights of a PEFT adapter that lies beside them, if there is one

  // Whether these are PyTorch files. Their metadata is spread through the file, so there is no header that
  // could be fetched by itself.
  bool is_pickled() const { return !is_gguf() && entry.name.find(".safetensors") == std::string::npos; }
  bool is_gguf() const { return entry.name.ends_with(".gguf"); }

  // Returns the files that hold the weights. `snapshot` must already hold small_files. Throws kBadFile if the
  // index names a file that is not in the listing or is in another format, or if a numbered shard is missing.
  Files shards(const Listing& listing, const Path& snapshot) const;
};

// Returns the set whose weights file, shard index or first shard is `entry`.
WeightSet weights_from(const Listing& listing, const RemoteFile& entry);

// Throws kUnsupported if there are no weights that can be read.
WeightSet select_weights(const Listing& listing, std::string_view repository);

}  // namespace telquel::hub
