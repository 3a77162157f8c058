#pragma once

#include "base/os/file.h"

// Guards against symbolic links that leave a model's folder. A folder from an archive or from git may link to
// any of the user's files, and a server would reveal that file to its clients as template text or as tokens.
namespace telquel {

// Like is_provided(folder / name), but throws kBadFile if the file resolves to a place outside both `folder`
// and any hub cache. Use it for files whose text goes into a prompt.
bool has_prompt_file(const Path& folder, const Path& name);

// The same check for a tokenizer's files, except that a link to any file of the same name is allowed.
// Fine-tuned models often share their base model's tokenizer that way.
bool has_tokenizer_file(const Path& folder, const Path& name);

}  // namespace telquel
