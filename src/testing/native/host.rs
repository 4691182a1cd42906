//! Loads a program into this process with cranelift-jit.

use super::image::Image;
use super::mailbox::Mailbox;
use super::{Machine, Program};
use crate::testing::pages::Pages;
use crate::text::catch_panic;
use anyhow::{Result, anyhow};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{ArenaMemoryProvider, JITBuilder, JITModule};
use cranelift_module::default_libcall_names;
use std::sync::atomic::Ordering::Relaxed;

/// Address space for the code. One arena keeps functions in order and within reach of each other.
const ARENA_BYTES: usize = 1 << 30;

/// Frees the code when dropped, which `JITModule` does not.
struct Host(Option<JITModule>);

pub fn load(functions: &[&Function], isa: OwnedTargetIsa, offset: usize) -> Result<Program> {
    let mut builder = JITBuilder::with_isa(isa, default_libcall_names());
    builder.memory_provider(Box::new(ArenaMemoryProvider::new_with_size(ARENA_BYTES)?));
    #[cfg(target_arch = "x86_64")]
    builder.symbol("__cranelift_x86_pshufb", pshufb as *const u8);
    #[cfg(target_os = "linux")]
    builder.symbol_lookup_fn(Box::new(find_in_libm));

    let mut host = Host(None);
    let module = host.0.insert(JITModule::new(builder));
    let mut image = Image::build(module, functions, offset)?;
    catch_panic(|| module.finalize_definitions().map_err(anyhow::Error::from))
        .map_err(|panic| anyhow!("cannot link: {panic}"))??;
    image.locate(|id| module.get_finalized_function(id).addr() as u64);
    let machine = Box::new(host);
    Ok(Program { image, machine })
}

impl Machine for Host {
    fn with_heap(&self, heap: &[u8], run: &mut dyn FnMut() -> Result<()>) -> Result<Vec<u8>> {
        let pages = Pages::lock()?;
        pages.fill(heap)?;
        run()?;
        let words = pages.words().iter();
        Ok((words.flat_map(|word| word.load(Relaxed).to_ne_bytes())).collect())
    }

    #[cfg(unix)]
    fn run_child(&self, mailbox: &mut Mailbox) -> Result<()> {
        // SAFETY: the addresses in the mailbox are those of the code that `self` keeps loaded.
        Ok(unsafe { super::process::run_child(&mut mailbox.words) }?)
    }

    #[cfg(not(unix))]
    fn run_child(&self, _: &mut Mailbox) -> Result<()> {
        anyhow::bail!("executing code needs Linux or macOS")
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(module) = self.0.take() {
            // SAFETY: the code only ever runs in children, which have their own copy.
            unsafe { module.free_memory() }
        }
    }
}

/// Rounding and `fma` may be libcalls, and a Rust program need not have loaded their library.
#[cfg(target_os = "linux")]
fn find_in_libm(name: &str) -> Option<*const u8> {
    let name = std::ffi::CString::new(name).ok()?;
    // SAFETY: both strings end in a NUL, and the handle is used only if it is valid.
    let address = unsafe {
        let libm = libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_NOW);
        libc::dlsym(std::ptr::NonNull::new(libm)?.as_ptr(), name.as_ptr())
    };
    (!address.is_null()).then_some(address.cast_const().cast())
}

/// The libcall that stands in for `pshufb` without SSSE3.
#[cfg(target_arch = "x86_64")]
#[expect(
    improper_ctypes_definitions,
    reason = "Cranelift passes vectors in registers"
)]
extern "C" fn pshufb(
    table: std::arch::x86_64::__m128i,
    indices: std::arch::x86_64::__m128i,
) -> std::arch::x86_64::__m128i {
    // SAFETY: both types are sixteen plain bytes.
    let [table, indices]: [[u8; 16]; 2] = unsafe { std::mem::transmute([table, indices]) };
    let pick = |index: u8| {
        if index < 0x80 {
            table[usize::from(index % 16)]
        } else {
            0
        }
    };
    // SAFETY: as above.
    unsafe { std::mem::transmute(indices.map(pick)) }
}
