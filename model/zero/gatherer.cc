#include "model/zero/gatherer.h"

#include <ATen/ops/empty.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <fmt/format.h>

#include <algorithm>

#include "model/env/error.h"
#include "model/env/probe.h"
#include "model/zero/message.h"

namespace derail {
namespace {

bool contains(std::span<const std::size_t> layers, std::size_t layer) {
  return std::ranges::find(layers, layer) != layers.end();
}

void add_once(std::vector<std::size_t>& layers, std::size_t layer) {
  if (!contains(layers, layer)) layers.push_back(layer);
}

std::vector<std::size_t> layers_of(const Layout& layout) {
  std::vector<std::size_t> layers;
  for (std::size_t group = 0; group < layout.groups.size(); ++group) {
    if (!layout.groups[group].resident) layers.push_back(group);
  }
  return layers;
}

struct Round {
  bool all_over = true;
  std::size_t ready_buckets = 0;
  std::vector<std::size_t> layers;
};

Round agree(Peers& peers, std::string_view purpose, bool over, std::size_t ready_buckets,
            std::span<const std::size_t> wanted) {
  std::vector<std::uint32_t> request{over ? 1U : 0U, static_cast<std::uint32_t>(ready_buckets)};
  request.insert(request.end(), wanted.begin(), wanted.end());
  Round round{.ready_buckets = ready_buckets};
  std::vector<std::uint32_t> previous;
  exchange_numbers(peers, purpose, request, [&](int, std::span<const std::uint32_t> theirs) {
    if (std::ranges::equal(theirs, previous)) return;
    previous.assign(theirs.begin(), theirs.end());
    round.all_over = round.all_over && previous.at(0) != 0;
    round.ready_buckets = std::min<std::size_t>(round.ready_buckets, previous.at(1));
    for (const std::uint32_t layer : theirs.subspan(2)) add_once(round.layers, layer);
  });
  return round;
}

std::string_view round_purpose(Pass pass) {
  if (pass == Pass::none) return "layers to read";
  return pass == Pass::forward ? "layers for forward" : "layers for backward";
}

}  // namespace

Gatherer::Gatherer(const EngineContext& context, const Weights& weights, Gradients& gradients)
    : context_(context),
      weights_(weights),
      gradients_(gradients),
      layers_(context.layout.groups.size()),
      forward_(layers_of(context.layout)) {
  const at::Tensor like = at::empty({0}, context.on_device(context.config.dtype));
  for (const std::size_t layer : layers_of(context.layout)) {
    const Group& group = context.layout.groups[layer];
    const std::string& name = context.module.infos[group.parameters.front()].name;
    LayerUser& user = *this;
    layers_[layer].storage =
        std::make_unique<DetachableStorage>(user, layer, name, group.size, like);
    for (const std::size_t parameter : group.parameters) {
      layers_[layer].storage->adopt(context.module.parameters[parameter],
                                    context.layout.placements[parameter].start);
    }
  }
}

void Gatherer::begin_pass(Pass pass) {
  if (pass == Pass::backward && !backward_) {
    backward_.emplace(std::vector(forward_.uses().rbegin(), forward_.uses().rend()));
  }
  pass_ = pass;
  forecast().begin_pass();
  backward_follows_ = false;
  offered_ = 0;
}

void Gatherer::before_use(std::span<const std::size_t> layers) {
  if (pass_ == Pass::none) {
    for (const std::size_t layer : layers) {
      if (layers_[layer].pins > 0 && layers_[layer].copy) continue;
      throw UsageError(fmt::format(
          "the layer of \"{}\" is sharded at stage 3. Use it inside the engine's forward() or "
          "run_forward(), or read it under gather().",
          layers_[layer].storage->name()));
    }
    return;
  }
  if (std::ranges::all_of(layers, [&](std::size_t layer) { return contains(in_use_, layer); })) {
    return;
  }
  std::vector<std::size_t> kept;
  for (const std::size_t layer : layers) add_once(kept, layer);
  for (const std::size_t layer : kept) {
    if (!contains(in_use_, layer)) forecast().record_use(layer);
  }
  in_use_ = kept;
  backward_follows_ = pass_ == Pass::forward && c10::GradMode::is_enabled();
  std::int64_t room = context_.config.stage3_prefetch_bucket_size;
  for (const std::size_t layer : forecast().upcoming(context_.layout, room)) {
    add_once(kept, layer);
    room -= context_.layout.groups[layer].size;
  }
  std::vector<std::size_t> wanted = kept;
  std::erase_if(wanted, [&](std::size_t layer) { return layers_[layer].copy.has_value(); });
  for (const std::size_t layer : worth_keeping(room)) add_once(kept, layer);

  free_all_but(kept);
  if (!wanted.empty()) run_round(wanted, /*pass_is_over=*/false);
  for (const std::size_t layer : in_use_) make_usable(layer);
}

void Gatherer::offer_gradients() {
  if (gradients_.ready() > offered_) run_round({}, /*pass_is_over=*/false);
}

void Gatherer::end_pass() {
  in_use_.clear();
  free_all_but(worth_keeping(context_.config.stage3_prefetch_bucket_size));
  // Nothing stays in flight between passes.
  for (const std::size_t layer : live_) make_usable(layer);
  serve_rounds({});
  pass_ = Pass::none;
}

void Gatherer::abandon_pass() noexcept {
  std::erase_if(live_, [&](std::size_t index) {
    Layer& layer = layers_[index];
    if (layer.pins > 0 && layer.copy->arriving.empty()) return false;
    // Not recycled, since a collective may still write there.
    layer.storage->detach();
    layer.copy.reset();
    return true;
  });
  in_use_.clear();
  pass_ = Pass::none;
}

void Gatherer::pin(std::span<const std::size_t> layers) {
  for (const std::size_t layer : layers) ++layers_[layer].pins;
}

void Gatherer::unpin(std::span<const std::size_t> layers) noexcept {
  for (const std::size_t layer : layers) --layers_[layer].pins;
  // These can add up to the whole model, so their memory is not kept for reuse.
  if (pass_ == Pass::none) abandon_pass();
}

void Gatherer::gather_pinned() {
  std::vector<std::size_t> wanted;
  for (std::size_t layer = 0; layer < layers_.size(); ++layer) {
    if (layers_[layer].pins > 0 && !layers_[layer].copy) wanted.push_back(layer);
  }
  if (pass_ == Pass::none) {
    serve_rounds(wanted);
  } else if (!wanted.empty()) {
    run_round(wanted, /*pass_is_over=*/false);
  }
  for (const std::size_t layer : live_) {
    if (layers_[layer].pins > 0) make_usable(layer);
  }
}

void Gatherer::invalidate() {
  free_all_but({});
  for (const std::size_t pinned : std::exchange(live_, {})) {
    layers_[pinned].storage->detach();
    layers_[pinned].copy.reset();
  }
}

void Gatherer::serve_rounds(std::span<const std::size_t> wanted) {
  for (; !run_round(wanted, /*pass_is_over=*/true); wanted = {}) {
    probe<"engine: a rank served others after its own pass">();
  }
}

bool Gatherer::run_round(std::span<const std::size_t> wanted, bool pass_is_over) {
  if (pass_ == Pass::backward) offered_ = gradients_.ready();
  const Round round = agree(context_.collectives, round_purpose(pass_), pass_is_over,
                            pass_ == Pass::backward ? offered_ : 0, wanted);
  for (const std::size_t layer : round.layers) {
    Copy copy = start_gather(layer);
    if (contains(wanted, layer)) {
      layers_[layer].copy = std::move(copy);
      live_.push_back(layer);
    } else {
      probe<"engine: a layer was gathered for other ranks">();
      recycle(std::move(copy));
    }
  }
  if (pass_ == Pass::backward) gradients_.launch(round.ready_buckets);
  return round.all_over;
}

Gatherer::Copy Gatherer::start_gather(std::size_t layer) {
  const Group& group = context_.layout.groups[layer];
  Copy copy{take_memory(group.size)};
  for (const Bucket& bucket : context_.layout.buckets_in(group.buckets)) {
    const Shard whole{copy.memory.narrow(0, bucket.start, bucket.size)};
    copy_values(whole.slice(bucket.own), weights_.working(bucket).tensor);
    copy.arriving.push_back(context_.collectives.all_gather(bucket.gather_purpose, whole.tensor));
  }
  return copy;
}

void Gatherer::make_usable(std::size_t layer) {
  Copy& copy = *layers_[layer].copy;
  for (const auto& work : copy.arriving) work->wait();
  copy.arriving.clear();
  layers_[layer].storage->attach(copy.memory);
}

std::vector<std::size_t> Gatherer::worth_keeping(std::int64_t elements) const {
  std::vector<std::size_t> layers;
  if (!backward_follows_) return layers;
  for (auto use = forward_.uses().rbegin(); use != forward_.uses().rend(); ++use) {
    if (contains(layers, *use)) continue;
    elements -= context_.layout.groups[*use].size;
    if (elements < 0) break;
    layers.push_back(*use);
  }
  return layers;
}

void Gatherer::free_all_but(std::span<const std::size_t> kept) {
  for (std::size_t at = live_.size(); at-- > 0;) {
    Layer& layer = layers_[live_[at]];
    if (layer.pins > 0 || contains(kept, live_[at])) continue;
    live_.erase(live_.begin() + at);
    layer.storage->detach();
    recycle(*std::exchange(layer.copy, std::nullopt));
  }
}

void Gatherer::recycle(Copy copy) {
  for (const auto& work : copy.arriving) work->wait();
  spare_.push_back(std::move(copy.memory));
}

at::Tensor Gatherer::take_memory(std::int64_t size) {
  // A spare serves layers of down to half its size. One that is a little too small is replaced, so
  // that layers of many sizes do not each end up with memory of their own.
  auto best = spare_.end();
  auto too_small = spare_.end();
  for (auto spare = spare_.begin(); spare != spare_.end(); ++spare) {
    const std::int64_t has = spare->numel();
    if (has < size) {
      if (2 * has >= size) too_small = spare;
    } else if (has <= 2 * size && (best == spare_.end() || has < best->numel())) {
      best = spare;
    }
  }
  if (best != spare_.end()) {
    at::Tensor memory = std::move(*best);
    spare_.erase(best);
    return memory;
  }
  if (too_small != spare_.end()) spare_.erase(too_small);
  // It outlives an evaluation under InferenceMode.
  const c10::InferenceMode ordinary(false);
  return at::empty({size}, context_.on_device(context_.config.dtype));
}

}  // namespace derail
