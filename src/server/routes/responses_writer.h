#pragma once

#include <memory>

#include "server/reply_writer.h"
#include "server/routes/responses_tools.h"

namespace telquel::server {

// `settings` is a JSON object of the request's fields that the response repeats.
std::unique_ptr<ReplyWriter> make_response_writer(Json settings, ResponseTools tools);

}  // namespace telquel::server
