// CUDA tensors over ProcessGroupNCCL. It runs each collective on a side stream that first waits, by
// an event, for the caller's stream, and it holds the tensors until the collective has ended, so
// the allocator cannot hand their memory out early. wait() makes the caller's stream wait by
// another event, and does not block the host.

#define USE_C10D_NCCL

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <optional>

#include "model/backends/c10d/transport.h"
#include "model/backends/nccl_variables.h"

namespace derail {
namespace {

c10::intrusive_ptr<c10d::ProcessGroupNCCL> make_group(const Peers& peers,
                                                      c10::intrusive_ptr<c10d::Store> store,
                                                      std::chrono::milliseconds timeout) {
  const NcclVariables variables;
  auto options = c10d::ProcessGroupNCCL::Options::create(/*is_high_priority_stream=*/true);
  options->timeout = timeout;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(
      c10::make_intrusive<c10d::PrefixStore>("nccl", std::move(store)), peers.rank(),
      peers.world_size(), std::move(options));
}

/// Shared with every Work, which may outlive the collectives.
class Communicator {
 public:
  Communicator(const Peers& peers, c10::intrusive_ptr<c10d::Store> store, c10::Device device,
               std::chrono::milliseconds timeout)
      : rank_(peers.rank()), timeout_(timeout) {
    attempt("joining", [&] {
      backend_ = make_group(peers, std::move(store), timeout);
      backend_->eagerConnectSingleDevice(device);
    });
  }

  ~Communicator() {
    try {
      // An orderly shutdown would wait for collectives that a failed peer never joins.
      failure_ || std::uncaught_exceptions() > 0 ? backend_->abort() : backend_->shutdown();
    } catch (const std::exception&) {
      // Nothing is left that could use the communicator.
    }
  }

  c10d::Backend& backend() { return *backend_; }

  template <class Action>
  void attempt(std::string_view purpose, const Action& action) {
    if (failure_) throw PeerError(*failure_);
    std::string cause = "a collective timed out, or a connection broke";
    try {
      action();
      if (backend_->getError() == c10d::ErrorType::SUCCESS) return;
    } catch (const std::exception& error) {  // Those of an all-to-all are no c10::DistError.
      cause = cause_of(error);
    }
    failure_ = fmt::format("rank {} lost its NCCL peers in \"{}\": {}. Look at their output.",
                           rank_, purpose, cause);
    throw PeerError(*failure_);
  }

  /// For a peer that was lost on the host, and so will join no collective here either.
  void give_up(const PeerError& error) { failure_ = error.what(); }

  void make_stream_wait(std::string_view purpose, c10::intrusive_ptr<c10d::Work> work) {
    attempt(purpose, [&] { work->wait(); });
    last_waited_ = std::move(work);
  }

  /// Blocks until what the stream was made to wait for has ended well. An aborted collective
  /// leaves garbage, which must not get past the next agreement between ranks.
  void confirm(std::string_view purpose) {
    attempt(purpose, [&] {
      if (last_waited_) std::exchange(last_waited_, {})->wait(timeout_);
    });
  }

 private:
  int rank_;
  std::chrono::milliseconds timeout_;
  c10::intrusive_ptr<c10d::Backend> backend_;
  c10::intrusive_ptr<c10d::Work> last_waited_;
  std::optional<std::string> failure_;
};

class NcclWork final : public Work {
 public:
  /// `post` gives the c10d work, or null if nothing has to move.
  template <class Post>
  NcclWork(std::shared_ptr<Communicator> communicator, std::string_view purpose, const Post& post)
      : communicator_(std::move(communicator)), purpose_(purpose) {
    communicator_->attempt(purpose, [&] { work_ = post(communicator_->backend()); });
  }

  ~NcclWork() override {
    try {
      wait();
    } catch (const std::exception&) {
      // The next call throws it again.
    }
  }

  void wait() override {
    if (work_) communicator_->make_stream_wait(purpose_, std::exchange(work_, {}));
  }

 private:
  std::shared_ptr<Communicator> communicator_;
  std::string purpose_;
  c10::intrusive_ptr<c10d::Work> work_;
};

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(std::unique_ptr<Collectives> host, c10::intrusive_ptr<c10d::Store> store,
                  c10::Device device, std::chrono::milliseconds timeout)
      : host_(std::move(host)),
        device_(device),
        communicator_(std::make_shared<Communicator>(*host_, std::move(store), device, timeout)) {}

  int rank() const override { return host_->rank(); }
  int world_size() const override { return host_->world_size(); }

  std::vector<std::string> exchange(std::string_view purpose, std::string message) override {
    communicator_->confirm(purpose);
    try {
      return host_->exchange(purpose, std::move(message));
    } catch (const PeerError& error) {
      communicator_->give_up(error);
      throw;
    }
  }

  std::unique_ptr<Work> all_to_all(std::string_view purpose, const at::Tensor& received,
                                   const at::Tensor& sent) override {
    if (sent.is_cpu()) return host_->all_to_all(purpose, received, sent);
    const std::int64_t size = checked_slot_size(received, sent, world_size(), device_);
    return post(purpose, size > 0 && world_size() > 1, [&](c10d::Backend& backend) {
      std::vector<at::Tensor> outputs;
      std::vector<at::Tensor> inputs;
      for (int peer = 0; peer < world_size(); ++peer) {
        const std::int64_t count = peer == rank() ? 0 : size;
        outputs.push_back(bytes(received.narrow(0, peer * size, count)));
        inputs.push_back(bytes(sent.narrow(0, peer * size, count)));
      }
      return backend.alltoall(outputs, inputs);
    });
  }

  std::unique_ptr<Work> all_gather(std::string_view purpose, const at::Tensor& buffer) override {
    if (buffer.is_cpu()) return host_->all_gather(purpose, buffer);
    const std::int64_t size = checked_slot_size(buffer, world_size(), device_);
    return post(purpose, size > 0, [&](c10d::Backend& backend) {
      at::Tensor whole = bytes(buffer);
      at::Tensor own = bytes(buffer.narrow(0, rank() * size, size));
      return backend._allgather_base(whole, own);
    });
  }

  std::unique_ptr<Work> broadcast(std::string_view purpose, const at::Tensor& buffer,
                                  int root) override {
    if (buffer.is_cpu()) return host_->broadcast(purpose, buffer, root);
    return post(purpose, checked_slot_size(buffer, 1, device_) > 0, [&](c10d::Backend& backend) {
      std::vector<at::Tensor> tensors{bytes(buffer)};
      c10d::BroadcastOptions options;
      options.rootRank = root;
      return backend.broadcast(tensors, options);
    });
  }

 private:
  /// NCCL knows fewer dtypes than LibTorch.
  static at::Tensor bytes(const at::Tensor& tensor) { return tensor.detach().view(at::kByte); }

  template <class Post>
  std::unique_ptr<Work> post(std::string_view purpose, bool needed, const Post& start) {
    return std::make_unique<NcclWork>(communicator_, purpose, [&](c10d::Backend& backend) {
      return needed ? start(backend) : c10::intrusive_ptr<c10d::Work>();
    });
  }

  std::unique_ptr<Collectives> host_;
  c10::Device device_;
  std::shared_ptr<Communicator> communicator_;
};

}  // namespace

std::unique_ptr<Collectives> with_nccl(std::unique_ptr<Collectives> host,
                                       const GlooTransport* transport, c10::Device device,
                                       std::chrono::milliseconds timeout) {
  c10::intrusive_ptr<c10d::Store> store = c10::make_intrusive<c10d::HashStore>();
  if (transport != nullptr) store = transport->store();
  if (!device.has_index()) device.set_index(c10::cuda::current_device());
  return std::make_unique<NcclCollectives>(std::move(host), std::move(store), device, timeout);
}

}  // namespace derail
