#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "hub/listing.h"

namespace telquel::hub {

// Computes a file's hash, to compare with RemoteFile::hash(): SHA-256 for a Git LFS file, and otherwise the
// SHA-1 that git gives a blob.
class Digest {
 public:
  explicit Digest(const RemoteFile& file);

  void add(std::string_view bytes);
  std::string finish();

 private:
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context_;
};

}  // namespace telquel::hub
