#pragma once

#include "base/os/file.h"

// A folder from an archive or from git may hold a symbolic link to any file of the user's, and a server shows
// its clients the text of templates and the spellings of tokens.
namespace telquel {

// As is_provided(folder / name), but throws kBadFile if the file is really outside both `folder` and any hub
// cache. For files whose text goes into a prompt.
bool has_prompt_file(const Path& folder, const Path& name);

// The same for a tokenizer's files, which may also be links to files of the same name, as when fine-tuned
// models share their base's tokenizer.
bool has_tokenizer_file(const Path& folder, const Path& name);

}  // namespace telquel
