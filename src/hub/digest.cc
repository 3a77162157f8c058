#include "hub/digest.h"

#include <openssl/evp.h>

#include <array>

#include "base/error.h"

namespace telquel::hub {
namespace {

void check(bool succeeded) {
  if (!succeeded)
    fail(ErrorCode::kUnsupported, "OpenSSL cannot hash a download; check that it offers SHA-1 and SHA-256");
}

}  // namespace

Digest::Digest(const RemoteFile& file) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  const bool in_git = file.sha256.empty();
  check(context_ && EVP_DigestInit_ex(context_.get(), in_git ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
  if (in_git) add(fmt::format("blob {}{}", file.size, '\0'));
}

void Digest::add(std::string_view bytes) {
  check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Digest::finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned count = 0;
  check(EVP_DigestFinal_ex(context_.get(), bytes.data(), &count) == 1);
  std::string hex;
  for (unsigned i = 0; i < count; ++i) hex += fmt::format("{:02x}", bytes[i]);
  return hex;
}

}  // namespace telquel::hub
