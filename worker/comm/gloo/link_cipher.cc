#include "worker/comm/gloo/link_cipher.h"

#include <array>
#include <cstring>
#include <utility>

#include <absl/strings/str_cat.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

namespace muster {
namespace {

constexpr size_t kKeyBytes = 16;
constexpr size_t kNonceBytes = 12;

// HKDF with SHA-256.
bool DeriveKey(std::string secret, std::string label, std::span<uint8_t, kKeyBytes> key) {
  const std::unique_ptr<EVP_KDF, void (*)(EVP_KDF*)> hkdf(EVP_KDF_fetch(nullptr, "HKDF", nullptr),
                                                          EVP_KDF_free);
  const std::unique_ptr<EVP_KDF_CTX, void (*)(EVP_KDF_CTX*)> context(EVP_KDF_CTX_new(hkdf.get()),
                                                                     EVP_KDF_CTX_free);
  std::string digest = "SHA256";
  const std::array parameters = {
      OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest.data(), 0),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, secret.data(), secret.size()),
      OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, label.data(), label.size()),
      OSSL_PARAM_construct_end()};
  return EVP_KDF_derive(context.get(), key.data(), key.size(), parameters.data()) == 1;
}

// Both move `to` past what they write. OCB holds back the start of a block until it has the rest.
bool Transform(EVP_CIPHER_CTX* context, LinkCipher::Bytes from, uint8_t*& to) {
  int written = 0;
  const int status =
      EVP_CipherUpdate(context, to, &written, from.data(), static_cast<int>(from.size()));
  to += written;
  return status == 1;
}

// When opening, this checks the tag.
bool EndRecord(EVP_CIPHER_CTX* context, uint8_t*& to) {
  int written = 0;
  const int status = EVP_CipherFinal_ex(context, to, &written);
  to += written;
  return status == 1;
}

}  // namespace

LinkCipher::LinkCipher(std::string secret, std::string label, int64_t bytes_per_key)
    : secret_(std::move(secret)),
      label_(std::move(label)),
      bytes_per_key_(bytes_per_key),
      context_(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free) {}

bool LinkCipher::StartRecord(size_t bytes, bool seals) {
  if (bytes_left_for_key_ <= 0) {
    std::array<uint8_t, kKeyBytes> key{};
    if (context_ == nullptr || !DeriveKey(secret_, absl::StrCat(label_, " from ", records_), key) ||
        EVP_CipherInit_ex2(context_.get(), EVP_aes_128_ocb(), key.data(), nullptr, seals ? 1 : 0,
                           nullptr) != 1) {
      return false;
    }
    bytes_left_for_key_ = bytes_per_key_;
  }
  bytes_left_for_key_ -= static_cast<int64_t>(bytes);
  std::array<uint8_t, kNonceBytes> nonce{};
  std::memcpy(nonce.data(), &records_, sizeof(records_));
  ++records_;
  return EVP_CipherInit_ex2(context_.get(), nullptr, nullptr, nonce.data(), -1, nullptr) == 1;
}

absl::Status LinkCipher::Seal(std::span<const Bytes> pieces, Bytes record) {
  bool ok = StartRecord(record.size(), /*seals=*/true);
  uint8_t* next = record.data();
  for (const Bytes piece : pieces) ok = ok && Transform(context_.get(), piece, next);
  ok = ok && EndRecord(context_.get(), next) &&
       EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_GET_TAG, kTagBytes, next) == 1;
  return ok ? absl::OkStatus() : absl::InternalError("OpenSSL could not encrypt a message");
}

absl::Status LinkCipher::Open(Bytes record, uint8_t* to) {
  uint8_t* const tag = record.last(kTagBytes).data();
  const bool ok = StartRecord(record.size(), /*seals=*/false) &&
                  EVP_CIPHER_CTX_ctrl(context_.get(), EVP_CTRL_AEAD_SET_TAG, kTagBytes, tag) == 1 &&
                  Transform(context_.get(), {record.data(), tag}, to) &&
                  EndRecord(context_.get(), to);
  return ok ? absl::OkStatus() : absl::AbortedError("a message was changed on its way");
}

}  // namespace muster
