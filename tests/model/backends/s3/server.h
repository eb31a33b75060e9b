#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "model/os/descriptor.h"
#include "tests/support/program.h"
#include "tests/support/scratch.h"

namespace derail::testing {

/// A socket bound to a free port of 127.0.0.1. Until it listens, connections to it are refused.
struct LoopbackPort {
  LoopbackPort();
  std::string url(std::string_view scheme = "http") const;

  Descriptor socket;
  int number = 0;
};

/// Points this process and its children at `endpoint`, with dummy keys. The user's own AWS settings
/// and proxies are put aside and the metadata service is off, so that nothing leaves loopback.
void use_s3_endpoint(const std::string& endpoint);

/// A new, self-signed one for 127.0.0.1.
struct Certificate {
  Certificate();

  Scratch folder;
  std::string file = folder / "certificate.pem";
  std::string key_file = folder / "key.pem";
};

/// SeaweedFS on loopback, in use as the S3 endpoint, with the empty bucket s3://bucket. It takes
/// seconds to start, so a test should do much with one.
class S3Server {
 public:
  /// With a certificate, it speaks only HTTPS, and AWS_CA_BUNDLE names the certificate.
  explicit S3Server(const Certificate* certificate = nullptr);

 private:
  Scratch folder_;
  std::unique_ptr<Program> process_;
};

}  // namespace derail::testing
