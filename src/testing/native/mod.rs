//! Executes functions for real: on the host, or on aarch64 under qemu-user.
//!
//! Calls run in a child process, so a trap, a wild store or an endless loop harms nothing here.
//! The parent lists the calls in a mailbox that both can see. The child makes them in order,
//! until one raises a signal; it then records where and exits, and a new child takes the rest.
//!
//! On the host the child is a fork, so a pointer argument works, and writes through it are seen
//! afterwards if its memory is mapped as shared.

mod emulator;
mod host;
mod image;
mod mailbox;
#[cfg(unix)]
mod process;
mod trampoline;
mod unwind;

use crate::testing::target::is_host;
use crate::text::Target;
use anyhow::{Result, bail, ensure};
use cranelift_codegen::data_value::DataValue;
use cranelift_codegen::ir::{Function, SourceLoc, TrapCode, UserFuncName};
use image::Image;
use mailbox::{Mailbox, Status};
use std::fmt;
use std::time::Duration;
use target_lexicon::{Aarch64Architecture, Architecture, Triple};

/// How long a call may take, unless the user says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The machine that qemu-user stands in for.
pub const AARCH64: Triple = Triple {
    architecture: Architecture::Aarch64(Aarch64Architecture::Aarch64),
    vendor: target_lexicon::Vendor::Unknown,
    operating_system: target_lexicon::OperatingSystem::Linux,
    environment: target_lexicon::Environment::Gnu,
    binary_format: target_lexicon::BinaryFormat::Elf,
};

/// What the loaders need, whatever the file asks for. Neither supplies an outline stack probe.
const LOADER_FLAGS: [&str; 3] = [
    "is_pic=false",
    "use_colocated_libcalls=false",
    "probestack_strategy=inline",
];

/// A call to make.
#[derive(Clone, Debug)]
pub struct Call {
    /// The position of the callee among the functions of the [`Program`].
    pub function: usize,
    /// A value for each parameter.
    pub args: Vec<DataValue>,
}

/// How a [`Call`] ended.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It returned.
    Returned {
        /// The results.
        values: Vec<DataValue>,
        /// The processor time that it took.
        time: Duration,
    },
    /// It raised a trap that Cranelift recorded.
    Trapped {
        /// The kind of trap.
        code: TrapCode,
        /// The function in which it happened.
        function: UserFuncName,
        /// The source location of the instruction.
        srcloc: SourceLoc,
    },
    /// It was cut off after this long.
    TimedOut(Duration),
    /// It ended in some other way, which this describes.
    Crashed(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use cranelift_codegen::data_value::DisplayDataValues;
        match self {
            Self::Returned { values, .. } if values.is_empty() => write!(f, "returned"),
            Self::Returned { values, .. } => write!(f, "returned {}", DisplayDataValues(values)),
            Self::Trapped { code, function, .. } => write!(f, "trapped with {code} in {function}"),
            Self::TimedOut(limit) => write!(f, "did not return within {limit:?}"),
            Self::Crashed(how) => f.write_str(how),
        }
    }
}

/// Something that holds loaded code and can start a child process on it.
trait Machine {
    /// Runs one child, which makes pending calls until they run out or one does not return.
    fn run_child(&self, mailbox: &mut Mailbox) -> Result<()>;

    /// Has the children that `run` starts see `heap`, and returns what they leave in it.
    fn with_heap(&self, heap: &[u8], run: &mut dyn FnMut() -> Result<()>) -> Result<Vec<u8>>;
}

/// Functions that have been compiled by stock Cranelift, linked and loaded.
///
/// They call each other by name. Any other name is looked up in the C library, except
/// `__cranelift_throw`, which unwinds to a `try_call` as in Cranelift's own run tests.
pub struct Program {
    image: Image,
    machine: Box<dyn Machine>,
}

impl Program {
    /// Prepares `functions` to run on the architecture of `target`.
    pub fn new(functions: &[&Function], target: &Target) -> Result<Self> {
        Self::at_offset(functions, target, 0)
    }

    /// Like [`Self::new`], with each function `offset` bytes into a 64-byte line, alignment
    /// permitting.
    pub fn at_offset(functions: &[&Function], target: &Target, offset: usize) -> Result<Self> {
        check_available(&target.triple)?;
        let native = is_host(&target.triple);
        let mut target = target.clone();
        target.triple = if native { Triple::host() } else { AARCH64 };
        target.flags.extend(LOADER_FLAGS.map(String::from));
        let isa = target.isa().map_err(anyhow::Error::msg)?;
        let load = if native { host::load } else { emulator::load };
        load(functions, isa, offset)
    }

    /// Makes `call` with the [oracle's heap](super::oracle::Input::heap) in place, between unmapped
    /// pages. Also returns the heap afterwards, or at least its writable page.
    pub fn call_on(
        &self,
        heap: &[u8],
        call: &Call,
        timeout: Duration,
    ) -> Result<(Outcome, Vec<u8>)> {
        let mut outcomes = Vec::new();
        let heap = self.machine.with_heap(heap, &mut || {
            outcomes = self.call_all(std::slice::from_ref(call), timeout)?;
            Ok(())
        })?;
        Ok((outcomes.remove(0), heap))
    }

    /// Makes the calls in order, and gives each `timeout` to return.
    pub fn call_all(&self, calls: &[Call], timeout: Duration) -> Result<Vec<Outcome>> {
        let mut mailbox = Mailbox::new(timeout);
        for call in calls {
            self.image.post(call, &mut mailbox)?;
        }
        let mut pending = calls.len();
        while pending > 0 {
            self.machine.run_child(&mut mailbox)?;
            let left = mailbox.replies().filter(|r| r.status == Status::Pending);
            let before = std::mem::replace(&mut pending, left.count());
            ensure!(pending < before, "the child process did not start");
        }
        let replies = calls.iter().zip(mailbox.replies());
        Ok(replies
            .map(|(call, reply)| self.image.outcome(call, &reply, timeout))
            .collect())
    }
}

/// Fails, saying what to install, unless code for `triple` can be executed here.
pub fn check_available(triple: &Triple) -> Result<()> {
    if is_host(triple) {
        return Ok(());
    }
    if triple.architecture != AARCH64.architecture {
        let name = triple.architecture;
        bail!("cannot execute {name} code here; only the host's and aarch64");
    }
    emulator::missing_tools().map_or(Ok(()), |advice| bail!(advice))
}
