#include "model/zero/interception.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>
#include <fmt/format.h>

#include <algorithm>

#include "model/env/error.h"

namespace derail {
namespace {

// LibTorch sets this key aside for libraries whose tensors get their memory later, and has no
// kernel for it. It comes before autograd, so a composite operator such as linear is seen whole.
constexpr c10::DispatchKey kKey = c10::DispatchKey::DeferredInit;

// As a deleter, it marks a data pointer whose context is a DetachableStorage.
void keep_memory(void* /*context*/) {}

using Storages = c10::SmallVector<const DetachableStorage*, 4>;

void find_storages(const c10::IValue& argument, Storages& found) {
  if (argument.isList()) {
    for (const c10::IValue& element : argument.toListRef()) find_storages(element, found);
    return;
  }
  if (!argument.isTensor() || !is_intercepted(argument.toTensor())) return;
  const auto* storage =
      argument.toTensor().storage().data_ptr().cast_context<DetachableStorage>(&keep_memory);
  if (storage == nullptr) {
    throw UsageError(
        "a parameter was used after its stage 3 engine, which held its values, was destroyed. "
        "Copy what you need under gather() first.");
  }
  found.push_back(storage);
}

void gather_then_run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard not_again(kKey);
  const std::vector<c10::Argument>& declared = op.schema().arguments();
  const std::size_t first = stack->size() - declared.size();
  Storages storages;
  for (std::size_t index = 0; index < declared.size(); ++index) {
    const std::size_t before = storages.size();
    find_storages((*stack)[first + index], storages);
    const c10::AliasInfo* alias = declared[index].alias_info();
    if (storages.size() > before && alias != nullptr && alias->isWrite()) {
      throw UsageError(fmt::format(
          "{} would change a gathered copy of \"{}\", and the change would be lost. Set weights "
          "before making the engine, or raise stage3_param_persistence_threshold.",
          op.schema().name(), storages.back()->name()));
    }
  }
  // Two engines can meet in one operator.
  while (!storages.empty()) {
    LayerUser& user = storages.front()->user();
    const auto is_its = [&](const DetachableStorage* storage) { return &storage->user() == &user; };
    c10::SmallVector<std::size_t, 4> layers;
    for (const DetachableStorage* storage : storages) {
      if (is_its(storage)) layers.push_back(storage->layer());
    }
    storages.erase(std::remove_if(storages.begin(), storages.end(), is_its), storages.end());
    user.before_use({layers.data(), layers.size()});
  }
  op.callBoxed(stack);
}

const c10::RegistrationHandleRAII registration = c10::Dispatcher::singleton().registerFallback(
    kKey, c10::KernelFunction::makeFromBoxedFunction<&gather_then_run>(), "derail stage 3");

}  // namespace

DetachableStorage::DetachableStorage(LayerUser& user, std::size_t layer, std::string name,
                                     std::int64_t size, const at::Tensor& like)
    : user_(user),
      layer_(layer),
      name_(std::move(name)),
      like_(like),
      storage_(c10::Storage::use_byte_size_t{}, size * like.element_size(),
               c10::DataPtr(nullptr, this, &keep_memory, like.device())) {}

DetachableStorage::~DetachableStorage() {
  storage_.set_data_ptr_noswap(c10::DataPtr(nullptr, like_.device()));
}

void DetachableStorage::adopt(const at::Tensor& parameter, std::int64_t offset) const {
  const auto view = c10::make_intrusive<c10::TensorImpl>(c10::Storage(storage_),
                                                         like_.key_set().add(kKey), like_.dtype());
  view->set_sizes_contiguous(parameter.sizes());
  view->set_storage_offset(offset);
  // set_data tells autograd of the new dtype, but on some devices refuses a new dispatch key.
  parameter.set_data(like_);
  parameter.unsafeGetTensorImpl()->shallow_copy_from(view);
}

void DetachableStorage::attach(const at::Tensor& memory) { point_at(memory.data_ptr()); }

void DetachableStorage::detach() { point_at(nullptr); }

void DetachableStorage::point_at(void* data) {
  storage_.set_data_ptr_noswap(c10::DataPtr(data, this, &keep_memory, like_.device()));
}

bool is_intercepted(const at::Tensor& tensor) { return tensor.key_set().has(kKey); }

}  // namespace derail
