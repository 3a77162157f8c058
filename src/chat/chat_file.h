#pragma once

#include "base/os/file.h"
#include "telquel/chat.h"

// A saved chat is a request body with a format and a version: see docs/guides/chat.md.
namespace telquel {

// Reads a saved chat or a plain request body.
Conversation read_chat_file(const Path& path);

// Writes the file atomically. Refuses to overwrite anything but a saved chat that this version could read.
void write_chat_file(const Path& path, const Conversation& conversation);

}  // namespace telquel
