// What stands between a C interface and CppAD: one caller at a time, and a code in place of an exception.
#pragma once

#include <cstdio>
#include <exception>
#include <mutex>
#include <new>

namespace {

enum Failure { NO_MEMORY = 1, OTHER = 2 };

// CppAD's allocator and its recording are global, so callers take turns.
std::mutex turn;
thread_local char message[200];

template <class Work>
int guarded(Work work) noexcept {
    std::lock_guard<std::mutex> lock(turn);
    try {
        work();
        return 0;
    } catch (const std::bad_alloc &) {
        return NO_MEMORY;
    } catch (const std::exception &error) {
        std::snprintf(message, sizeof message, "%s", error.what());
        return OTHER;
    }
}

}  // namespace
