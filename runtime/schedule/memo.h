#pragma once

#include <map>
#include <memory>
#include <typeindex>

namespace dodiff {

/// What lowering finds out about a node that holds for all sizes, such as the code of a loop.
class Memo {
 public:
  /// The T for this subject, which `make` returns the first time. The subject has to outlive the memo.
  template <class T>
  T& get(const void* subject, const auto& make) {
    std::shared_ptr<void>& item = items_[{subject, typeid(T)}];
    if (!item) item = std::shared_ptr<T>(new T(make()));
    return *static_cast<T*>(item.get());
  }

  /// The one T, which starts as a default one.
  template <class T>
  T& get() {
    return get<T>(nullptr, [] { return T(); });
  }

 private:
  std::map<std::pair<const void*, std::type_index>, std::shared_ptr<void>> items_;
};

}  // namespace dodiff
