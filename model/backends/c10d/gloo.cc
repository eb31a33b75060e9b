#define USE_C10D_GLOO

#include <fcntl.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include <cstdlib>

#include "model/backends/c10d/transport.h"
#include "model/backends/sockets.h"
#include "model/os/broken_pipes.h"

namespace derail {
namespace {

c10::intrusive_ptr<c10d::Store> open_store(const Rendezvous& rendezvous) {
  c10d::TCPStoreOptions options{.port = rendezvous.master_port,
                                .isServer = rendezvous.rank == 0 && !rendezvous.launcher_has_store,
                                .waitWorkers = false,
                                .timeout = rendezvous.timeout};
  // Left to itself, the store listens on every address.
  if (options.isServer && rendezvous.listener) {
    options.masterListenFd = ::fcntl(rendezvous.listener->get(), F_DUPFD_CLOEXEC, 0);
  } else if (options.isServer) {
    options.masterListenFd = listen_on(rendezvous.master_addr, rendezvous.master_port).release();
  }
  const auto store = c10::make_intrusive<c10d::TCPStore>(rendezvous.master_addr, options);
  // A launcher's store outlives groups, and still holds the addresses of earlier ones.
  const std::string attempt = fmt::format("derail/{}", rendezvous.restart_count);
  const std::int64_t joins = store->add(fmt::format("{}/joins/{}", attempt, rendezvous.rank), 1);
  return c10::make_intrusive<c10d::PrefixStore>(fmt::format("{}/{}", attempt, joins), store);
}

c10::intrusive_ptr<c10d::ProcessGroupGloo::Options> gloo_options(const Rendezvous& rendezvous) {
  auto options = c10d::ProcessGroupGloo::Options::create(rendezvous.timeout);
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  if (interface != nullptr && *interface != '\0' && !is_loopback(rendezvous.master_addr)) {
    const std::string names = interface;
    options->devices = {
        c10d::ProcessGroupGloo::createDeviceForInterface(names.substr(0, names.find(',')))};
  } else {
    options->devices = {c10d::ProcessGroupGloo::createDeviceForHostname(
        local_address_toward(rendezvous.master_addr))};
  }
  // Sends and receives do not use these workers.
  options->threads = 1;
  return options;
}

}  // namespace

struct GlooTransport::Group {
  c10::intrusive_ptr<c10d::Store> store;
  c10::intrusive_ptr<c10d::Backend> backend;
};

GlooTransport::GlooTransport(const Rendezvous& rendezvous) : group_(std::make_unique<Group>()) {
  // Gloo writes to its sockets without MSG_NOSIGNAL, in the caller's thread and in its own, which
  // start here. A peer's death would kill this process too.
  const IgnoreBrokenPipes ignore;
  auto options = gloo_options(rendezvous);
  group_->store = open_store(rendezvous);
  group_->backend = c10::make_intrusive<c10d::ProcessGroupGloo>(
      c10::make_intrusive<c10d::PrefixStore>("gloo", group_->store), rendezvous.rank,
      rendezvous.world_size, std::move(options));
}

GlooTransport::~GlooTransport() = default;

GlooTransport::Transfer GlooTransport::send(const at::Tensor& tensor, int peer, int tag) {
  const IgnoreBrokenPipes ignore;
  std::vector<at::Tensor> tensors{tensor};
  return [work = group_->backend->send(tensors, peer, tag)] { work->wait(); };
}

GlooTransport::Transfer GlooTransport::receive(const at::Tensor& tensor, int peer, int tag) {
  const IgnoreBrokenPipes ignore;
  std::vector<at::Tensor> tensors{tensor};
  return [work = group_->backend->recv(tensors, peer, tag)] { work->wait(); };
}

c10d::Backend& GlooTransport::backend() { return *group_->backend; }

const c10::intrusive_ptr<c10d::Store>& GlooTransport::store() const { return group_->store; }

}  // namespace derail
