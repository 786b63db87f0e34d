// Freeing objects that own others of their kind, in chains of any length.
#pragma once

#include <vector>

namespace pydl {

// Deletes `object`. Others that its destructor hands in wait until it is done, so the stack does not grow.
template <class T>
void flat_delete(T* object) {
  thread_local std::vector<T*>* waiting = nullptr;
  if (waiting) return waiting->push_back(object);
  std::vector<T*> queue;
  waiting = &queue;
  delete object;
  while (!queue.empty()) {
    T* next = queue.back();
    queue.pop_back();
    delete next;
  }
  waiting = nullptr;
}

}  // namespace pydl
