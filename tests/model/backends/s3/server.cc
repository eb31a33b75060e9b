#include "tests/model/backends/s3/server.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "model/backends/storage_for.h"
#include "model/env/files.h"

namespace derail::testing {
namespace {

constexpr const char* kDummyKey = "dummy";

/// Whether an object can be stored yet. An administrator's first put makes the bucket.
bool is_ready() {
  try {
    const auto storage = storage_for("s3://bucket")();
    const std::vector<std::string> keys{"s3://bucket/ready"};
    write_file(*storage, keys[0], "yes");
    return storage->object_store()->remove_keys(keys).empty();
  } catch (const StorageError&) {
    return false;
  }
}

}  // namespace

LoopbackPort::LoopbackPort() : socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (::bind(socket.get(), generic, size) != 0 ||
      ::getsockname(socket.get(), generic, &size) != 0) {
    throw std::runtime_error("no port is free on 127.0.0.1");
  }
  number = ntohs(address.sin_port);
}

std::string LoopbackPort::url(std::string_view scheme) const {
  return fmt::format("{}://127.0.0.1:{}", scheme, number);
}

void use_s3_endpoint(const std::string& endpoint) {
  std::vector<std::string> inherited;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    inherited.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : inherited) {
    if (name.starts_with("AWS_") || name.starts_with("DERAIL_S3_")) ::unsetenv(name.c_str());
  }
  const std::pair<const char*, const char*> settings[] = {
      {"AWS_EC2_METADATA_DISABLED", "true"}, {"AWS_ENDPOINT_URL", endpoint.c_str()},
      {"AWS_ACCESS_KEY_ID", kDummyKey},      {"AWS_SECRET_ACCESS_KEY", kDummyKey},
      {"AWS_CONFIG_FILE", "/dev/null"},      {"AWS_SHARED_CREDENTIALS_FILE", "/dev/null"},
      {"AWS_REGION", "us-east-1"},           {"no_proxy", "127.0.0.1"}};
  for (const auto& [name, value] : settings) ::setenv(name, value, 1);
}

Certificate::Certificate() {
  const Finished done =
      Program({"openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=127.0.0.1",
               "-addext", "subjectAltName=IP:127.0.0.1", "-out", file, "-keyout", key_file})
          .wait();
  if (done.status != 0) throw std::runtime_error("openssl made no certificate:\n" + done.err);
}

S3Server::S3Server(const Certificate* certificate) {
  std::vector<std::string> arguments{"weed",
                                     "server",
                                     "-s3",
                                     "-dir=" + folder_.path(),
                                     "-ip=127.0.0.1",
                                     "-ip.bind=127.0.0.1",
                                     "-s3.ip.bind=127.0.0.1",
                                     "-master.telemetry=false",
                                     "-master.peers=none",
                                     "-master.volumeSizeLimitMB=64",
                                     "-volume.max=16",
                                     "-volume.minFreeSpace=0",
                                     "-s3.port.iceberg=0",
                                     "-filer.localSocket=" + folder_ / "filer.sock",
                                     "-s3.localSocket=" + folder_ / "s3.sock"};
  {
    // All are held at once, so that they differ.
    std::vector<LoopbackPort> ports;
    for (const char* service : {"master", "volume", "filer", "s3"}) {
      arguments.push_back(fmt::format("-{}.port.grpc={}", service, ports.emplace_back().number));
      arguments.push_back(fmt::format("-{}.port={}", service, ports.emplace_back().number));
    }
    use_s3_endpoint(ports.back().url(certificate != nullptr ? "https" : "http"));
  }
  if (certificate != nullptr) {
    arguments.push_back("-s3.cert.file=" + certificate->file);
    arguments.push_back("-s3.key.file=" + certificate->key_file);
    ::setenv("AWS_CA_BUNDLE", certificate->file.c_str(), 1);
  }
  process_ = std::make_unique<Program>(arguments);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(3);
  while (!is_ready()) {
    if (std::chrono::steady_clock::now() > deadline) {
      throw std::runtime_error("weed did not start:\n" + process_->err_so_far());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
}

}  // namespace derail::testing
