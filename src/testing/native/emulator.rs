//! Links a program for aarch64 with `driver.c`, and runs it under qemu-user.

use super::image::Image;
use super::mailbox::{Mailbox, to_bytes, to_words};
use super::{Machine, Program};
use crate::testing::compile::object_module;
use anyhow::{Context, Result, anyhow, ensure};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_module::{Linkage, Module};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use tempfile::TempDir;

const QEMU: &str = "qemu-aarch64";
const GCC: &str = "aarch64-linux-gnu-gcc";

/// Large stack slots get as much room as on the host.
const QEMU_OPTIONS: [&str; 4] = ["-cpu", "max", "-s", "64M"];

/// A folder that holds the linked executable.
struct Emulator(TempDir);

/// What to install, if anything is missing.
pub fn missing_tools() -> Option<String> {
    let missing = toolchain().err()?;
    Some(format!(
        "running aarch64 code here needs qemu-user and a cross compiler; on Debian or Ubuntu, \
         `apt-get install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross` ({missing})"
    ))
}

/// The driver as an object file. Building it also shows that the tools work.
fn toolchain() -> Result<&'static [u8], &'static str> {
    static DRIVER: OnceLock<Result<Vec<u8>, String>> = OnceLock::new();
    let driver = DRIVER.get_or_init(|| compile_driver().map_err(|error| format!("{error:#}")));
    driver.as_deref().map_err(String::as_str)
}

fn compile_driver() -> Result<Vec<u8>> {
    let folder = TempDir::new()?;
    let folder = folder.path();
    run(QEMU, &["--version"], folder)?;
    fs::write(folder.join("driver.c"), include_str!("driver.c"))?;
    run(GCC, &["-O1", "-c", "driver.c"], folder)?;
    Ok(fs::read(folder.join("driver.o"))?)
}

pub fn load(functions: &[&Function], isa: OwnedTargetIsa, offset: usize) -> Result<Program> {
    let mut module = object_module(isa)?;
    let signature = module.make_signature();
    let origin = module.declare_function("__clif_opt_origin", Linkage::Export, &signature)?;
    module.define_function_bytes(origin, 4, &[0; 4], &[])?;
    let mut image = Image::build(&mut module, functions, offset)?;

    // All the code is in one section, so the linker keeps these distances.
    let product = module.finish();
    let position = |id| product.object.symbol(product.function_symbol(id)).value;
    image.locate(|id| position(id) - position(origin));

    let folder = TempDir::new()?;
    let path = folder.path();
    fs::write(path.join("driver.o"), toolchain().map_err(|e| anyhow!(e))?)?;
    fs::write(path.join("code.o"), product.emit()?)?;
    let link = [
        "-static", "-s", "driver.o", "code.o", "-lm", "-o", "program",
    ];
    run(GCC, &link, path).map_err(|error| anyhow!("cannot link: {error:#}"))?;
    let machine = Box::new(Emulator(folder));
    Ok(Program { image, machine })
}

impl Machine for Emulator {
    fn run_child(&self, mailbox: &mut Mailbox) -> Result<()> {
        let folder = self.0.path();
        let file = folder.join("mailbox");
        fs::write(&file, to_bytes(&mailbox.words))?;
        // The mailbox tells how the calls went, whatever the exit status.
        let mut qemu = Command::new(QEMU);
        qemu.args(QEMU_OPTIONS).args(["program", "mailbox"]);
        qemu.current_dir(folder).status().context(QEMU)?;
        mailbox.words = to_words(&fs::read(&file)?);
        Ok(())
    }

    fn with_heap(&self, heap: &[u8], run: &mut dyn FnMut() -> Result<()>) -> Result<Vec<u8>> {
        let file = self.0.path().join("heap");
        fs::write(&file, heap)?;
        run()?;
        Ok(fs::read(&file)?)
    }
}

fn run(tool: &'static str, args: &[&str], folder: &Path) -> Result<()> {
    let output = Command::new(tool).args(args).current_dir(folder).output();
    let output = output.context(tool)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", complaint.trim());
    Ok(())
}
