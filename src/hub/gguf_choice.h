#pragma once

#include <string_view>

#include "hub/listing.h"

// A GGUF repository holds one model in several quantisations, and a tag such as Q4_K_M chooses among them.
namespace telquel::hub {

// Whether the listing has a GGUF file that is a model, and not a vision projector or another companion.
bool has_gguf_model(const Listing& listing);

// Returns the file that `tag` names, or the first part of a split one. The tag is a file's name or a part of
// it, in any case. An empty tag or "latest" gives the default of llama.cpp and Ollama. Throws kNotFound, with
// the choices, unless exactly one file fits.
const RemoteFile& choose_gguf(const Listing& listing, std::string_view repository, std::string_view tag);

inline bool is_default_tag(std::string_view tag) { return tag.empty() || tag == "latest"; }

}  // namespace telquel::hub
