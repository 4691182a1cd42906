//! The ways in which a subject can depart from its reference.

use super::Ending;
use std::fmt;

/// The first thing that a subject did differently.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "`Display` describes the fields")]
pub enum Difference {
    /// It returned, trapped or ran on where the reference did otherwise.
    Ending { expected: Ending, actual: Ending },
    /// It made another call or passed another barrier, or none.
    Event {
        index: usize,
        expected: String,
        actual: String,
    },
    /// An event or the ending saw another byte.
    Memory {
        observer: String,
        address: u64,
        expected: u8,
        actual: Option<u8>,
    },
    /// It stored a byte that the reference never stored there.
    InventedStore { address: u64, byte: u8 },
    /// It loaded from memory that the reference had not shown to be addressable.
    InventedLoad { address: u64 },
    /// It loaded the signal more or less often.
    Polls { expected: u32, actual: u32 },
    /// It went this long without reading a word through which another thread can stop it.
    Stale { address: u64, iterations: u32 },
    /// It went this long without making a store that another thread may be waiting for.
    Unwritten { address: u64, iterations: u32 },
    /// It added, dropped, changed or reordered an access to a volatile region.
    Volatile { index: usize },
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ending { expected, actual } => write!(f, "expected {expected}, got {actual}"),
            Self::Event {
                index,
                expected,
                actual,
            } => {
                write!(f, "expected event {index} to be {expected}, got {actual}")
            }
            Self::Memory {
                observer,
                address,
                expected,
                actual,
            } => {
                write!(
                    f,
                    "at {observer}, expected {expected:#04x} at {address:#x}, got "
                )?;
                match actual {
                    Some(actual) => write!(f, "{actual:#04x}"),
                    None => f.write_str("a slot without that byte"),
                }
            }
            Self::InventedStore { address, byte } => {
                write!(
                    f,
                    "invented store: the original never writes {byte:#04x} to {address:#x}"
                )
            }
            Self::InventedLoad { address } => {
                write!(
                    f,
                    "invented load: nothing shows {address:#x} to be addressable there"
                )
            }
            Self::Polls { expected, actual } => {
                write!(f, "expected {expected} loads of the signal, got {actual}")
            }
            Self::Stale {
                address,
                iterations,
            } => write!(
                f,
                "another thread's store to {address:#x} goes unseen for {iterations} iterations"
            ),
            Self::Unwritten {
                address,
                iterations,
            } => write!(
                f,
                "a store to {address:#x} is held back for {iterations} iterations"
            ),
            Self::Volatile { index } => write!(f, "volatile access {index} differs"),
        }
    }
}
