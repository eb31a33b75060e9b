#include "sim/tensor/ranks.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/AutogradState.h>
#include <fmt/format.h>

#include <cstring>

#include "sim/network.h"
#include "sim/simulation.h"
#include "sim/tensor/poison.h"

namespace derail::sim {
namespace {

/// Some bytes of a flat tensor. They are reached without LibTorch's operators where they can be,
/// which is faster and, like a real back end, leaves autograd's version counters alone.
struct Region {
  at::Tensor tensor;
  std::size_t offset = 0;
  std::size_t size = 0;

  bool was_freed() const {
    return tensor.storage().nbytes() < tensor.storage_offset() * tensor.itemsize() + offset + size;
  }
  char* host_data() const { return static_cast<char*>(tensor.data_ptr()) + offset; }
  at::Tensor view() const {
    return tensor.variable_data().narrow(0, offset / tensor.itemsize(), size / tensor.itemsize());
  }
  at::Tensor wrap(const char* bytes) const {
    return at::from_blob(const_cast<char*>(bytes),
                         {static_cast<std::int64_t>(size / tensor.itemsize())},
                         tensor.scalar_type());
  }

  std::string read() const {
    if (size == 0) return {};
    if (tensor.is_cpu()) return {host_data(), size};
    std::string bytes(size, '\0');
    wrap(bytes.data()).copy_(view());
    return bytes;
  }
  void write(const char* bytes) const {
    if (size == 0) return;
    if (tensor.is_cpu()) {
      std::memcpy(host_data(), bytes, size);
    } else {
      view().copy_(wrap(bytes));
    }
  }
  void poison() const { write(std::string(size, kPoison).data()); }
};

/// Where each rank's bytes go when a collective completes.
struct Delivery {
  at::Tensor output;
  std::size_t slot_bytes = 0;
  /// The part of each rank's payload that is for this rank.
  std::size_t payload_offset = 0;
  /// For a broadcast: the one rank whose payload fills the output.
  std::optional<int> root;
};

class SimWork final : public Work {
 public:
  SimWork(SimPeers& peers, std::string_view name, std::string_view purpose, Region input,
          Delivery delivery)
      : peers_(peers), purpose_(purpose), input_(std::move(input)), delivery_(std::move(delivery)) {
    Network& network = peers_.network();
    network.scheduler().enter({CallGroup::collective, name, purpose});
    const at::Tensor& output = delivery_.output;
    std::string signature = fmt::format(
        "{}({}, {} x {}{})", name, purpose, output.numel(), c10::toString(output.scalar_type()),
        delivery_.root ? fmt::format(", from rank {}", *delivery_.root) : "");
    if (has_freed_tensor()) network.report_mismatch(signature + " was given a freed tensor");
    round_ = network.post(peers_.rank(), std::move(signature), input_.read());
    poison_slots();
  }

  void wait() override {
    if (!round_) return;
    Network& network = peers_.network();
    network.scheduler().enter({CallGroup::collective, "wait", purpose_});
    network.wait(*round_);
    if (has_freed_tensor() || input_.read() != round_->payloads[peers_.rank()]) {
      network.report_mismatch(fmt::format("rank {} changed or freed a tensor of {} before wait()",
                                          peers_.rank(), round_->signature));
    }
    for_each_slot([&](int sender, const Region& slot) {
      slot.write(round_->payloads[sender].data() + delivery_.payload_offset);
    });
    round_.reset();
  }

 private:
  bool has_freed_tensor() const {
    return (input_.size > 0 && input_.was_freed()) ||
           (delivery_.slot_bytes > 0 &&
            Region{delivery_.output, 0, delivery_.output.nbytes()}.was_freed());
  }

  /// As two runs of slots, around this rank's own.
  void poison_slots() const {
    if (delivery_.root) return for_each_slot([](int, const Region& slot) { slot.poison(); });
    const std::size_t own_at = delivery_.slot_bytes * peers_.rank();
    const std::size_t rest_at = own_at + delivery_.slot_bytes;
    Region{delivery_.output, 0, own_at}.poison();
    Region{delivery_.output, rest_at, delivery_.output.nbytes() - rest_at}.poison();
  }

  template <typename Visit>
  void for_each_slot(const Visit& visit) const {
    Region slot{delivery_.output, 0, delivery_.slot_bytes};
    if (delivery_.root) {
      if (*delivery_.root != peers_.rank()) visit(*delivery_.root, slot);
      return;
    }
    for (int sender = 0; sender < peers_.world_size(); ++sender, slot.offset += slot.size) {
      if (sender != peers_.rank()) visit(sender, slot);
    }
  }

  SimPeers& peers_;
  std::string purpose_;
  Region input_;
  Delivery delivery_;
  std::shared_ptr<Network::Round> round_;
};

class SimCollectives final : public Collectives {
 public:
  explicit SimCollectives(SimPeers& peers) : peers_(peers) {}

  int rank() const override { return peers_.rank(); }
  int world_size() const override { return peers_.world_size(); }
  std::vector<std::string> exchange(std::string_view purpose, std::string message) override {
    return peers_.exchange(purpose, std::move(message));
  }

  std::unique_ptr<Work> all_to_all(std::string_view purpose, const at::Tensor& received,
                                   const at::Tensor& sent) override {
    TORCH_CHECK(received.numel() == sent.numel() && received.options().type_equal(sent.options()),
                "all_to_all(", purpose, ") needs two tensors of one size, dtype and device");
    const std::size_t slot = slot_bytes(purpose, received, world_size());
    return std::make_unique<SimWork>(peers_, "all_to_all", purpose,
                                     Region{sent, 0, slot_bytes(purpose, sent, 1)},
                                     Delivery{received, slot, slot * rank()});
  }

  std::unique_ptr<Work> all_gather(std::string_view purpose, const at::Tensor& buffer) override {
    const std::size_t slot = slot_bytes(purpose, buffer, world_size());
    return std::make_unique<SimWork>(peers_, "all_gather", purpose,
                                     Region{buffer, slot * rank(), slot}, Delivery{buffer, slot});
  }

  std::unique_ptr<Work> broadcast(std::string_view purpose, const at::Tensor& buffer,
                                  int root) override {
    TORCH_CHECK(root >= 0 && root < world_size(), "broadcast(", purpose, ") from rank ", root);
    const std::size_t size = slot_bytes(purpose, buffer, 1);
    return std::make_unique<SimWork>(peers_, "broadcast", purpose,
                                     Region{buffer, 0, root == rank() ? size : 0},
                                     Delivery{buffer, size, 0, root});
  }

 private:
  static std::size_t slot_bytes(std::string_view purpose, const at::Tensor& tensor, int slots) {
    TORCH_CHECK(tensor.dim() == 1 && tensor.is_contiguous() && tensor.numel() % slots == 0,
                "the collective for ", purpose, " needs a flat tensor of ", slots, " equal parts");
    return tensor.nbytes() / slots;
  }

  SimPeers& peers_;
};

}  // namespace

void start_tensor_ranks(World& world, int world_size,
                        std::function<void(const Env& env, Collectives& collectives)> main) {
  world.start_ranks(world_size, [main = std::move(main)](const Env& env) {
    // Otherwise the hooks of all ranks would run on one thread per GPU, without the baton.
    c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
    // The bits of a sum depend on how many threads share it.
    if (at::get_num_threads() != 1) at::set_num_threads(1);
    const PoisonFreshTensors poison;
    SimCollectives collectives(dynamic_cast<SimPeers&>(env.peers));
    main(Env{collectives, env.tasks, env.log, env.open_storage}, collectives);
  });
}

bool Simulation::run_tensor_ranks(int world_size,
                                  const std::function<void(const Env&, Collectives&)>& main) {
  return dynamic_cast<WorldSimulation&>(*this).run_started(
      [&](World& world) { start_tensor_ranks(world, world_size, main); });
}

}  // namespace derail::sim
