#pragma once

#include <memory>

#include "server/reply_writer.h"

namespace telquel::server {

std::unique_ptr<ReplyWriter> make_message_writer();

}  // namespace telquel::server
