//! Memory for the long lists of a large graph.

use aligned_vec::{AVec, CACHELINE_ALIGN};

/// An empty vector with room for `n`. Where that spans huge pages, the system is asked for them: a pass through
/// small ones takes a fault for each at first, and then often misses the TLB.
pub fn with_room<T>(n: usize) -> Vec<T> {
    let mut list = Vec::<T>::with_capacity(n);
    ask_for_huge_pages(list.as_mut_ptr().cast(), n * size_of::<T>());
    list
}

/// A table that starts at a cache line. Otherwise a slot of four AVX2 vectors might touch three lines, not two.
pub fn filled<T: Clone>(value: T, n: usize) -> AVec<T> {
    let mut list = AVec::<T>::with_capacity(CACHELINE_ALIGN, n);
    ask_for_huge_pages(list.as_mut_ptr().cast(), n * size_of::<T>());
    list.resize(n, value);
    list
}

/// Makes the C library keep the memory that a compile frees, up to some 30 MB, for the next list or the next compile.
///
/// At first glibc gives a freed block of over 128 kB back to the system, and each page of the next one costs a fault.
/// It raises that limit to the size of the largest block that has been freed, unless the user has set one. So this
/// frees one, which was never touched. A large temporary array in numpy does the same.
pub fn keep_freed_pages() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
        static DONE: AtomicBool = AtomicBool::new(false);
        if !DONE.swap(true, Relaxed) {
            let mut block = Vec::<u8>::new();
            _ = block.try_reserve_exact(16 << 20);
            std::hint::black_box(&mut block);
        }
    }
}

pub fn ask_for_huge_pages(_start: *mut u8, _bytes: usize) {
    #[cfg(target_os = "linux")]
    {
        const HUGE: usize = 2 << 20;
        let skipped = _start.align_offset(HUGE);
        if let Some(length @ HUGE..) = _bytes.checked_sub(skipped) {
            // SAFETY: this advice changes no contents, and may be refused.
            unsafe { libc::madvise(_start.wrapping_add(skipped).cast(), length / HUGE * HUGE, libc::MADV_HUGEPAGE) };
        }
    }
}
