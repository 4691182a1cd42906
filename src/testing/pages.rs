//! The oracle's heap as real pages, at the same addresses and with the same protection.

use super::oracle::{HEAP, PAGE, READ_ONLY, UNMAPPED};
use anyhow::Result;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, ptr, slice};

/// Whether the pages have been mapped. They stay so until the process ends.
static IS_MAPPED: Mutex<bool> = Mutex::new(false);

/// Inaccessible space on either side, so that no other mapping makes a stray access succeed.
const MARGIN: u64 = 0x8_0000;

/// Sole use of the pages. They are shared with the children that run [native](super::native) code.
pub struct Pages {
    _lock: MutexGuard<'static, bool>,
}

impl Pages {
    /// Waits until no other thread uses the pages.
    ///
    /// Fails where low addresses cannot be mapped or pages are larger, as on Apple's machines.
    pub fn lock() -> Result<Self> {
        let mut is_mapped = IS_MAPPED.lock().unwrap_or_else(PoisonError::into_inner);
        if !*is_mapped {
            map(HEAP - MARGIN, UNMAPPED + MARGIN)?;
            protect(HEAP, true)?;
            protect(READ_ONLY, false)?;
            *is_mapped = true;
        }
        Ok(Self { _lock: is_mapped })
    }

    /// The words of the writable page.
    pub fn words(&self) -> &[AtomicU64] {
        self.page(HEAP)
    }

    /// Fills both pages with `heap`.
    pub fn fill(&self, heap: &[u8]) -> Result<()> {
        protect(READ_ONLY, true)?;
        for (word, bytes) in self
            .words()
            .iter()
            .chain(self.page(READ_ONLY))
            .zip(heap.as_chunks().0)
        {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        protect(READ_ONLY, false)
    }

    fn page(&self, address: u64) -> &[AtomicU64] {
        // SAFETY: `lock` has mapped the page for good, and Rust reaches it only through atomics.
        unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address as usize), PAGE / 8) }
    }
}

#[cfg(unix)]
fn map(start: u64, end: u64) -> Result<()> {
    let (wanted, len) = (
        ptr::without_provenance_mut(start as usize),
        (end - start) as usize,
    );
    let flags = libc::MAP_SHARED | libc::MAP_ANON;
    // SAFETY: without `MAP_FIXED` the address is a hint, and no other mapping is replaced.
    let mapped = unsafe { libc::mmap(wanted, len, libc::PROT_NONE, flags, -1, 0) };
    anyhow::ensure!(
        mapped.expose_provenance() == start as usize,
        "cannot map pages at {start:#x}"
    );
    Ok(())
}

#[cfg(unix)]
fn protect(page: u64, is_writable: bool) -> Result<()> {
    let access = libc::PROT_READ | if is_writable { libc::PROT_WRITE } else { 0 };
    // SAFETY: the page is one that `map` made.
    let status = unsafe {
        libc::mprotect(
            ptr::with_exposed_provenance_mut(page as usize),
            PAGE,
            access,
        )
    };
    anyhow::ensure!(
        status == 0,
        "cannot protect {page:#x}: {}",
        io::Error::last_os_error()
    );
    Ok(())
}

#[cfg(not(unix))]
fn map(_: u64, _: u64) -> Result<()> {
    Err(io::Error::from(io::ErrorKind::Unsupported).into())
}

#[cfg(not(unix))]
fn protect(page: u64, _: bool) -> Result<()> {
    map(page, page)
}
