#pragma once

#include <vector>

#include "tokenizer/pipeline/spec.h"

namespace telquel {

// The ids that the post-processor puts before and after a text, such as BOS and EOS.
struct Frame {
  std::vector<TokenId> before, after;
};

// `spec` is tokenizer.json's "post_processor".
Frame parse_post_processor(const JsonCursor& spec);

}  // namespace telquel
